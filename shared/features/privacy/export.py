"""The audit trail as JSON Lines or CSV, a page at a time."""

import csv
import io
import json
from collections.abc import AsyncIterator, Iterable, Iterator
from enum import StrEnum
from typing import Any

from pydantic_core import to_json

from shared.features.notifications.report import Detail, Reporter
from shared.features.notifications.store import Search

_CSV_HEADER = (
    "at,client,id,correlationId,status,type,channel,contact,retryCount,outcome,detail,providerId,durationMs"
)
COLUMNS = _CSV_HEADER.split(",")
_PAGE = 200
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


async def export(reporter: Reporter, search: Search, kind: Format) -> AsyncIterator[bytes]:
    """The newest notification first, each with its entries in order; then other programs' messages."""
    encode = _as_csv if kind is Format.CSV else _as_lines
    if kind is Format.CSV:
        # Without the byte order mark, Excel reads UTF-8 as the local code page.
        yield f"{_CSV_HEADER}\r\n".encode("utf-8-sig")
    async for details in reporter.details(search._replace(limit=_PAGE)):
        yield encode(entry for detail in details for entry in _entries(detail))
    if not (search.client or search.correlation_id):
        async for events in reporter.lookup.events_without_row(search):
            yield encode(
                {"at": each.at, "id": each.detail.get("messageId"), "type": each.kind, "detail": each.detail}
                for each in events
            )


def _entries(found: Detail) -> Iterator[dict[str, Any]]:
    """Only the keys in COLUMNS are written."""
    entries = [
        each.model_dump() | {"type": "attempt", "channel": each.contact.type, "contact": each.contact.value}
        for each in found.attempts
    ]
    entries += [{"at": each.at, "type": each.type, "detail": each.detail or None} for each in found.events]
    common = found.model_dump(include={"client", "id", "correlation_id", "status"})
    yield common | {"at": found.created_at, "type": "accepted"}
    yield from (common | entry for entry in sorted(entries, key=lambda entry: entry["at"]))


def _as_lines(entries: Iterable[dict[str, Any]]) -> bytes:
    return b"".join(to_json({name: entry.get(name) for name in COLUMNS}) + b"\n" for entry in entries)


def _as_csv(entries: Iterable[dict[str, Any]]) -> bytes:
    text = io.StringIO()
    # Quoted throughout: a spreadsheet that splits on semicolons would otherwise start a cell inside ours.
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(
        [_cell(entry.get(name)) for name in COLUMNS] for entry in entries
    )
    return text.getvalue().encode()


def _cell(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from reading text as a formula, or rounding it as a number."""
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str):
        is_number = value.replace(".", "", 1).isdecimal()
        return f"'{value}" if is_number or value.lstrip().startswith(_FORMULA_STARTS) else value
    return value.isoformat() if hasattr(value, "isoformat") else value
