"""The page's two addresses, and one-click unsubscribe (RFC 8058). A GET only shows: mail scanners follow links."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from gateway.http.bodies import ReadBody
from gateway.http.forms import parse_form
from gateway.http.services import PreferencesDep, SecretKeysDep
from gateway.public.pages.language import choose_language
from gateway.public.pages.render import PAGE_ERRORS, Page, sender_name
from gateway.public.preferences.form import Undo, rows_of, touched
from gateway.public.preferences.quiet_hours import fields_of, touched_timing
from shared.channels.links import read_link
from shared.features.preferences.changes import Change
from shared.features.preferences.service import PreferenceService
from shared.features.preferences.switches import Person
from shared.model.errors import InvalidInputError, NotFoundError
from shared.model.recipient import EVERY_CATEGORY

router = APIRouter(include_in_schema=False)

MAX_FORM_BYTES = 256 * 1024
_METHODS = ["GET", "HEAD", "POST"]
_PAGE = Page(Path(__file__).parent)


@router.api_route("/unsubscribe/{token}", methods=_METHODS)
@router.api_route("/preferences/{token}", methods=_METHODS)
async def preference_page(
    request: Request, token: str, keys: SecretKeysDep, preferences: PreferencesDep, read: ReadBody
) -> HTMLResponse:
    accepted = request.headers.get("accept-language", "")
    locale, sender = None, ""
    try:
        if not (link := read_link(keys, token)):
            raise NotFoundError
        sender = sender_name(preferences.channels["email"], link.client)
        body = await read(MAX_FORM_BYTES)
        person = await preferences.linked(link)
        locale = person.recipient.locale if person.recipient else None
        visit = _Visit(
            preferences,
            person,
            link.category or EVERY_CATEGORY,
            request.scope["path"].startswith("/unsubscribe/"),
            Undo(keys, token),
            {
                "language": choose_language(locale, accepted),
                "sender": sender,
                "default_zone": request.app.state.runtime.delivery_settings.time_zone,
            },
        )
        return await (visit.submit(parse_form(body)) if request.method == "POST" else visit.show())
    except PAGE_ERRORS as error:
        return _PAGE.render_error(choose_language(locale, accepted), error, sender)


@dataclass
class _Visit:
    preferences: PreferenceService
    person: Person
    #: The one that the link came with.
    category: str
    is_unsubscribe_link: bool
    undo: Undo
    values: dict[str, Any]

    async def show(
        self, notice: str = "", undo: Change | None = None, entered: Mapping[str, str] | None = None
    ) -> HTMLResponse:
        """`entered` is a form whose quiet hours were refused. It is shown again as it was filled in."""
        switches = await self.preferences.switches(self.person, self.category)
        rows = rows_of(switches, self.category)
        linked = switches.categories.get(self.category)
        by_email = "email" in self.person.channels and not (linked and linked.required)
        names = [self.category] if linked else [row.name for row in rows if not row.required]
        is_on = any(switches.is_on(name, "email") for name in names)
        if self.is_unsubscribe_link and by_email and not (is_on or notice):
            notice = "unsubscribed"
        return self._page(
            linked.label if linked else None,
            undo,
            status=422 if entered else 200,
            entered=entered,
            quiet=self.person.recipient and fields_of(self.person.recipient, entered or {}),
            notice=notice,
            asks=self.is_unsubscribe_link and by_email and is_on and notice != "saved",
            rows=[row._asdict() | {"boxes": [box._asdict() for box in row.boxes]} for row in rows],
            blocked=[channel for channel in self.person.channels if switches.is_suppressed(channel, "")],
        )

    async def submit(self, form: Mapping[str, str]) -> HTMLResponse:
        if "undo" in form:
            if not (change := self.undo.read(form["undo"])):
                raise InvalidInputError.of("undo", "is not valid")
            self.person, _ = await self.preferences.apply(self.person, change)
            return await self.show("undone")
        if "save" in form:
            try:
                timing = touched_timing(form)
            except InvalidInputError:
                return await self.show(entered=form)
            rows = rows_of(await self.preferences.switches(self.person, self.category), self.category)
            self.person, undo = await self.preferences.choose(self.person, touched(rows, form), timing)
            return await self.show("saved", undo)
        if not self.is_unsubscribe_link:
            raise InvalidInputError.of("", "This is not the page's form")
        return await self._unsubscribe(from_page="unsubscribe" in form)

    async def _unsubscribe(self, *, from_page: bool) -> HTMLResponse:
        """Any other POST is a mailbox's one click, whatever its body. Its reply has no switches, to spare queries."""
        rules = await self.preferences.categories.rules((self.person.client, self.category))
        if rules.required:
            return await self.show("stays_on")
        self.person, undo = await self.preferences.choose(self.person, {self.category: {"email": False}})
        if from_page:
            return await self.show("unsubscribed", undo)
        return self._page(rules.label, undo, notice="unsubscribed", is_brief=True)

    def _page(self, label: str | None, undo: Change | None, **values: Any) -> HTMLResponse:
        recipient = self.person.recipient
        return _PAGE.render(
            title="title",
            who=recipient.name if recipient else self.person.contacts[0].value,
            label=None if self.category == EVERY_CATEGORY else label or self.category,
            undo=undo and self.undo.write(undo),
            **self.values,
            **values,
        )
