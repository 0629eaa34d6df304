"""What a template sees besides `data`. A key of the same name there wins."""

import re
from typing import Any, NamedTuple

from shared.channels.links import Links, link_for
from shared.model import exact_json
from shared.model.errors import InvalidInputError
from shared.model.notification import Notification

_LINKS = ("unsubscribe_url", "preferences_url")
_RECIPIENT_DATA = re.compile(rb"recipient\.data\.(\w+)")
#: Serves as text and as a number.
_ANY_VALUE = "1"


class Mentions(NamedTuple):
    """The names that occur in a template. The others are not worth making."""

    names: frozenset[str]
    recipient_data: frozenset[str]


def mentions_in(body: bytes) -> Mentions:
    names = frozenset(name for name in ("recipient", "locale", *_LINKS) if name.encode() in body)
    return Mentions(names, frozenset(key.decode() for key in _RECIPIENT_DATA.findall(body)))


def locale_of(notification: Notification) -> str | None:
    """A broadcast's is for those who have none."""
    own = notification.recipient.locale if notification.recipient else None
    return (own or notification.locale) if notification.broadcast else (notification.locale or own)


def variables_of(
    client: str, notification: Notification, mentions: Mentions, links: Links, *, is_trial: bool
) -> dict[str, Any]:
    """A trial checks the request's own data, so it makes up what the recipient lacks."""
    data, recipient = notification.data or {}, notification.recipient
    if not (wanted := mentions.names - data.keys()):
        return data
    made: dict[str, Any] = {}
    if "locale" in wanted and ((locale := locale_of(notification)) or recipient):
        made["locale"] = locale or ""
    if recipient and "recipient" in wanted:
        own = exact_json.loads(recipient.data)
        made["recipient"] = {"id": recipient.id, "name": recipient.name or "", "data": own}
        if is_trial:
            made["recipient"]["data"] = dict.fromkeys(mentions.recipient_data, _ANY_VALUE) | own
    if named := [name for name in _LINKS if name in wanted]:
        made |= _links(client, notification, links, named[0])
    return made | data


def _links(client: str, notification: Notification, links: Links, name: str) -> dict[str, str]:
    address, has_copies = "", bool(notification.cc or notification.bcc)
    if not notification.recipient:
        emails = [contact.value for contact in notification.contacts if contact.type == "email"]
        if len(emails) != 1 or not notification.category or has_copies or links.unavailable:
            return {}
        [address] = emails
    elif has_copies:
        raise InvalidInputError.of(
            "cc", f"cannot go with `{name}`, as its readers would get the recipient's link"
        )
    elif links.unavailable:
        raise InvalidInputError.of("template", f"has `{name}`, and so {links.unavailable}")
    link = link_for(client, notification, address)
    return {"unsubscribe_url": links.unsubscribe_url(link), "preferences_url": links.preferences_url(link)}
