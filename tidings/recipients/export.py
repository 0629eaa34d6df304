"""Recipients as JSON Lines or CSV that imports again unchanged, a page at a time."""

import re
from collections.abc import AsyncIterator, Iterable
from typing import Any

from shared.features.recipients.store import RecipientStore
from shared.model import exact_json
from shared.model.recipient import Recipient, StoredContact
from shared.model.spreadsheet import csv_rows

COLUMNS = ("id", "name", "email", "sms", "contacts", "locale", "timeZone", "quietHours", "data")
_PAGE = 1000


async def pages(store: RecipientStore, client: str, topic: str | None) -> AsyncIterator[list[Recipient]]:
    after = ""
    while page := await store.page(client, after, _PAGE, topic=topic):
        yield [each.recipient for each in page]
        after = page[-1].recipient.id


def as_lines(recipients: Iterable[Recipient]) -> bytes:
    return b"".join(exact_json.dumps(_fields(each)) + b"\n" for each in recipients)


def as_csv(recipients: Iterable[Recipient]) -> bytes:
    return csv_rows(map(_cells(each).get, COLUMNS) for each in recipients)


def _fields(recipient: Recipient) -> dict[str, Any]:
    """What is unset is left out, since a null would unset it in a later import."""
    hours = recipient.quiet_hours
    fields = {
        "id": recipient.id,
        "name": recipient.name,
        "contacts": [{"type": each.type, "value": _written(each)} for each in recipient.contacts],
        "locale": recipient.locale,
        "timeZone": recipient.time_zone,
        "quietHours": hours and f"{hours.start}-{hours.end}",
        "data": exact_json.loads(recipient.data),
    }
    return {name: value for name, value in fields.items() if value}


def _cells(recipient: Recipient) -> dict[str, str]:
    """The order of contacts is their priority, so only those that come first get a column of their own."""
    fields = _fields(recipient)
    for channel in ("email", "sms"):
        if fields.get("contacts") and fields["contacts"][0]["type"] == channel:
            fields[channel] = fields["contacts"].pop(0)["value"]
    return {
        name: value if isinstance(value, str) else exact_json.dumps(value).decode()
        for name, value in fields.items()
        if value
    }


def _written(contact: StoredContact) -> str:
    if not contact.name:
        return contact.value
    return f'"{re.sub(r'["\\]', r"\\\g<0>", contact.name)}" <{contact.value}>'
