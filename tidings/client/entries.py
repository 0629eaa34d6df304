"""Makes a file's items ready to post, each with an id that is the same on every run."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple

from shared.model import exact_json
from shared.model.errors import InvalidInputError
from shared.model.fields import FieldNames
from shared.model.intake import read_notification
from shared.model.request import Notification
from tidings.client.items import Item, Position

#: Options left out of an id: a second run with a `--send-at` worked out anew must not send everything again.
_HOW_AND_WHEN = {"lane", "sendAt", "expiresAt", "isImmediate", "strategy"}
_FIELDS = FieldNames(Notification)
_canonical = json.JSONEncoder(
    sort_keys=True,
    separators=(",", ":"),
    default=lambda value: value.isoformat() if isinstance(value, datetime) else float(value),
).encode


class Entry(NamedTuple):
    position: Position
    body: bytes = b""
    id_is_derived: bool = False
    fault: str | None = None


def check_defaults(defaults: Mapping[str, Any]) -> None:
    """Raises InvalidInputError once for an option that would have every item refused."""
    content = {} if "template" in defaults else {"message": "any"}
    read_notification({"to": "any", **content, **defaults})


def prepare(items: Iterable[Item], defaults: Mapping[str, Any]) -> Iterator[Entry]:
    """`defaults` fill in the fields that an item lacks.

    An id comes from the filled-in item and from how many like it came before, never from its position or the
    file's name, so that editing one line changes no other line's id.
    """
    content = {name: defaults[name] for name in defaults.keys() - _HOW_AND_WHEN}
    # A nameless database is a temporary file, which keeps these counts out of memory.
    with closing(sqlite3.connect("")) as seen:
        seen.execute("CREATE TABLE seen (hash BLOB PRIMARY KEY, times INTEGER) WITHOUT ROWID")
        for position, value, fault in items:
            if fault:
                yield Entry(position, fault=fault)
                continue
            try:
                fields = {name: given for name, given in _FIELDS.read(value).items() if given != ""}
                if derived := not str(fields.get("id", "")).strip():
                    fields.pop("id", None)
                    content_hash = _hash(content | fields, defaults.get("correlationId"))
                    fields["id"] = f"file-{content_hash.hex()}-{_count(seen, content_hash)}"
                body = exact_json.dumps({**defaults, **fields})
            except UnicodeEncodeError:
                yield Entry(position, fault="holds half of a surrogate pair")
            except InvalidInputError as error:
                yield Entry(position, fault=str(error))
            except RecursionError:
                yield Entry(position, fault="nests too deeply")
            else:
                yield Entry(position, body, derived)


def _hash(item: dict[str, Any], campaign: str | None) -> bytes:
    """Of the clean form, so that another spelling of the same item is not a new one."""
    if "html" in item and "template" not in item:
        # Making the text from the HTML is slow, and its result may change with the library.
        item = {"message": "html"} | item
    notification = read_notification(item)
    if notification.sensitive:
        raise InvalidInputError.of("id", "is required, as a short code could be found from an id made of it")
    clean = notification.model_dump(exclude_defaults=True)
    contacts = clean["contacts"]
    if change := notification.change:
        contacts = change.contacts and [{"type": each.type, "value": each.value} for each in change.contacts]
        clean["recipient"] = [change.profile, contacts, change.data, change.replaces_data]
    for contact in contacts or ():
        if contact["type"] == "email":
            contact["value"] = contact["value"].lower()
    return blake2b(_canonical([campaign, clean]).encode(), digest_size=16).digest()


def _count(seen: sqlite3.Connection, content_hash: bytes) -> int:
    [times] = seen.execute("SELECT times + 1 FROM seen WHERE hash = ?", [content_hash]).fetchone() or [1]
    seen.execute("REPLACE INTO seen VALUES (?, ?)", [content_hash, times])
    return int(times)
