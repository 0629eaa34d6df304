"""Makes a file's items ready to post, each with an id that is the same on every run."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from hashlib import blake2b
from typing import Any, NamedTuple

from shared.model.errors import InvalidInputError
from shared.model.fields import FieldNames
from shared.model.intake import read_notification
from shared.model.notification import Notification
from tidings.client.items import Item, Place

#: Left out of an id: a second run with a `--send-at` worked out anew must not send everything again.
_HOW_AND_WHEN = {"lane", "sendAt", "expiresAt", "isImmediate", "strategy"}
_FIELDS = FieldNames(Notification)
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=float).encode
_as_given = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=float).encode


class Entry(NamedTuple):
    place: Place
    body: bytes = b""
    id_is_derived: bool = False
    fault: str | None = None


def check_defaults(defaults: Mapping[str, Any]) -> None:
    """Raises InvalidInputError once for an option that would have every item refused."""
    content = {} if "template" in defaults else {"message": "any"}
    read_notification({"contacts": {"type": "any", "value": "any"}, **content, **defaults})


def prepare(items: Iterable[Item], defaults: Mapping[str, Any]) -> Iterator[Entry]:
    """`defaults` fill in the fields that an item lacks.

    An id comes from the item's content and from how many like it came before, never from its place or the
    file's name, so that editing one line changes no other line's id.
    """
    campaign = blake2b(
        _canonical({name: defaults[name] for name in defaults.keys() - _HOW_AND_WHEN}).encode(),
        digest_size=16,
    )
    # A nameless database is a temporary file, which keeps these counts out of memory.
    with closing(sqlite3.connect("")) as seen:
        seen.execute("CREATE TABLE seen (digest BLOB PRIMARY KEY, times INTEGER) WITHOUT ROWID")
        for place, value, fault in items:
            if fault:
                yield Entry(place, fault=fault)
                continue
            try:
                fields = {name: given for name, given in _FIELDS.read(value).items() if given != ""}
                if derived := not str(fields.get("id", "")).strip():
                    fields.pop("id", None)
                    content = campaign.copy()
                    content.update(_canonical(fields).encode())
                    fields["id"] = f"file-{content.hexdigest()}-{_count(seen, content.digest())}"
                # Half of a surrogate pair goes as its escape, for the gateway to refuse by name.
                body = _as_given({**defaults, **fields}).encode(errors="backslashreplace")
            except InvalidInputError as error:
                yield Entry(place, fault=str(error))
            except RecursionError:
                yield Entry(place, fault="nests too deeply")
            else:
                yield Entry(place, body, derived)


def _count(seen: sqlite3.Connection, digest: bytes) -> int:
    [times] = seen.execute("SELECT times + 1 FROM seen WHERE digest = ?", [digest]).fetchone() or [1]
    seen.execute("REPLACE INTO seen VALUES (?, ?)", [digest, times])
    return int(times)
