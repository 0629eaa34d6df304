"""A GET only shows, as mail scanners follow links. The page holds nothing of the notification."""

from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from gateway.http.bodies import KEYLESS_LOAD
from gateway.http.services import ChannelsDep, RecipientsDep, SecretKeysDep, SeenDep
from gateway.public.pages.language import choose_language
from gateway.public.pages.render import PAGE_ERRORS, Page, sender_name
from shared.channels.links import read_seen_link
from shared.features.notifications.store import Lookup, Stored
from shared.features.recipients.store import RecipientStore
from shared.features.templates.variables import locale_of
from shared.model.errors import NotFoundError
from shared.model.notification import Notification

router = APIRouter(include_in_schema=False)

_PAGE = Page(Path(__file__).parent)


@router.api_route("/seen/{token}", methods=["GET", "HEAD", "POST"], dependencies=[KEYLESS_LOAD])
async def seen_page(
    request: Request,
    token: str,
    keys: SecretKeysDep,
    seen: SeenDep,
    recipients: RecipientsDep,
    channels: ChannelsDep,
) -> HTMLResponse:
    accepted = request.headers.get("accept-language", "")
    locale, sender = None, ""
    try:
        if not (link := read_seen_link(keys, token)):
            raise NotFoundError
        sender = sender_name(channels["email"], link.client)
        found = await seen.linked(link, request.app.state.retention)
        locale = await _locale_of(found, seen.lookup, recipients.store)
        if is_confirmed := request.method == "POST":
            await seen.mark([found.key])
    except PAGE_ERRORS as error:
        return _PAGE.render_error(choose_language(locale, accepted), error, sender)
    is_seen = is_confirmed or bool(found.seen_at)
    title = "seen_title" if is_seen else "title"
    return _PAGE.render(choose_language(locale, accepted), title, sender=sender, is_seen=is_seen)


async def _locale_of(found: Stored, lookup: Lookup, recipients: RecipientStore) -> str | None:
    """The one that chose its wording."""
    if not (body := (await lookup.bodies([found])).get(found.key)):
        raise NotFoundError
    notification = Notification.known_part_of(body)
    if notification.to:
        notification.recipient = await recipients.get((found.client, notification.to))
    return locale_of(notification)
