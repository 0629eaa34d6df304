"""What a template sees besides `data`. A key of the same name there wins."""

import re
import time
from typing import Any, NamedTuple

from shared.channels.links import Links, SeenLink, link_for
from shared.model import exact_json
from shared.model.errors import InvalidInputError
from shared.model.keys import new_key
from shared.model.notification import Notification
from shared.model.values import MAX_DATA_DEPTH

_LINKS = ("unsubscribe_url", "preferences_url")
#: Not within another name, such as `unseen_url`. The body is JSON, so an escape such as `\n` may come before it.
_NAME_START = rb"(?:(?<![\w.])|(?<=\\[fnrt])|(?<=\\u[0-9a-fA-F]{4}))"
_RECIPIENT_DATA = re.compile(rb"(\bin\s+)?recipient\.data((?:\.\w+)+)(\()?")
#: The names that a template binds itself.
_BOUND = re.compile(rb"\b(?:for|set|with)\s+([\w\s,]{1,200}?)\s*(?:\bin\b|=|%)|\bmacro\s+\w+\(([^)]{0,200})")
#: The start of an error about one plain name or path.
_ABOUT = re.compile(r"`(\w+)[\w.]*` ")


class Mentions(NamedTuple):
    #: Those of these variables that occur in a template. The others are not worth making.
    names: frozenset[str]
    #: Its own variables, which may hold anything.
    bound: frozenset[str]
    #: A recipient's data that would take it past each use of that.
    made_up_data: dict[str, Any]


def mentions_in(body: bytes) -> Mentions:
    names = frozenset(name for name in ("recipient", "locale") if name.encode() in body)
    names |= {name for name in (*_LINKS, "seen_url") if _has_name(body, name.encode())}
    if not names:
        return Mentions(names, frozenset(), {})
    bound = re.findall(r"\w+", b" ".join(map(b" ".join, _BOUND.findall(body))).decode(errors="replace"))
    made_up: dict[str, Any] = {}
    for is_looped, path, is_called in _RECIPIENT_DATA.findall(body):
        *parents, last = path.decode().split(".")[1:MAX_DATA_DEPTH]
        place = made_up
        for key in parents:
            if not isinstance(place.get(key), dict):
                place[key] = {}
            place = place[key]
        if not is_called:
            place.setdefault(last, [] if is_looped else "1")
    return Mentions(names, frozenset(bound), made_up)


def _has_name(body: bytes, name: bytes) -> bool:
    return name in body and bool(re.search(_NAME_START + name + rb"\b", body))


def may_be_recipients_fault(error: InvalidInputError, notification: Notification, mentions: Mentions) -> bool:
    """Such an error fails that person's notification. Any other refuses the request."""
    personal = (mentions.names & {"recipient", "locale"}).difference(notification.data or ())
    if not (notification.recipient and personal):
        return False
    about = _ABOUT.match(error.faults[0].cause)
    return not about or about[1] in personal or about[1] in mentions.bound


def locale_of(notification: Notification) -> str | None:
    """A broadcast's is for those who have none."""
    own = notification.recipient.locale if notification.recipient else None
    return (own or notification.locale) if notification.broadcast else (notification.locale or own)


def variables_of(
    client: str, notification: Notification, mentions: Mentions, links: Links, *, is_trial: bool
) -> dict[str, Any]:
    """A broadcast's trial checks the request's own data, so it makes up a recipient's."""
    data, recipient = notification.data or {}, notification.recipient
    if not (wanted := mentions.names - data.keys()):
        return data
    made: dict[str, Any] = {}
    if "locale" in wanted and ((locale := locale_of(notification)) or recipient):
        made["locale"] = locale or ""
    if recipient and "recipient" in wanted:
        own = (
            mentions.made_up_data if is_trial and notification.broadcast else exact_json.loads(recipient.data)
        )
        made["recipient"] = {"id": recipient.id, "name": recipient.name or "", "data": own}
    if named := [name for name in _LINKS if name in wanted]:
        made |= _links(client, notification, links, named[0])
    if "seen_url" in wanted:
        made["seen_url"] = _seen_url(client, notification, links)
    return made | data


def _seen_url(client: str, notification: Notification, links: Links) -> str:
    """Gives the notification an id, if it has none and this rendering is the one that is sent."""
    _require_links(notification, links, "seen_url")
    if not (notification.id or notification.recipient):
        notification.id = new_key()
    return links.seen_url(SeenLink(client, notification.id, time.time_ns() // 1_000_000))


def _require_links(notification: Notification, links: Links, name: str) -> None:
    if notification.cc or notification.bcc:
        field = "cc" if notification.cc else "bcc"
        raise InvalidInputError.of(
            field, f"cannot go with `{name}`, as its readers would get the recipient's link"
        )
    if links.requirement:
        raise InvalidInputError.of("template", f"has `{name}`, and so {links.requirement}")


def _links(client: str, notification: Notification, links: Links, name: str) -> dict[str, str]:
    address, has_copies = "", bool(notification.cc or notification.bcc)
    if not notification.recipient:
        emails = [contact.value for contact in notification.contacts if contact.type == "email"]
        if len(emails) != 1 or not notification.category or has_copies or links.unavailable:
            return {}
        [address] = emails
    else:
        _require_links(notification, links, name)
    link = link_for(client, notification, address)
    return {"unsubscribe_url": links.unsubscribe_url(link), "preferences_url": links.preferences_url(link)}
