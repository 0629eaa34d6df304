"""The audit trail as JSON Lines or CSV, a page at a time."""

import csv
import io
import json
from collections.abc import AsyncIterator, Iterable, Iterator
from enum import StrEnum
from typing import Any

from pydantic_core import to_json

from shared.features.notifications.report import Detail, Reporter
from shared.features.notifications.store import Lookup, Search

COLUMNS = (
    "at",
    "client",
    "id",
    "correlationId",
    "status",
    "type",
    "channel",
    "contact",
    "retryCount",
    "outcome",
    "detail",
    "providerId",
    "durationMs",
)
_PAGE = 200
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


async def export(reporter: Reporter, lookup: Lookup, search: Search, kind: Format) -> AsyncIterator[bytes]:
    """The newest notification first, each with its entries in order; then other programs' messages."""
    encode = _as_csv if kind is Format.CSV else _as_lines
    if kind is Format.CSV:
        # Without the mark, Excel reads UTF-8 as the local code page.
        yield (",".join(COLUMNS) + "\r\n").encode("utf-8-sig")
    page = search._replace(limit=_PAGE)
    while details := await reporter.details(page):
        yield encode(entry for detail in details.values() for entry in _entries(detail))
        page = page._replace(before_key=min(details))
    if not (search.client or search.correlation_id):
        async for events in lookup.events_without_row(search):
            yield encode(
                {"at": each.at, "id": each.detail.get("messageId"), "type": each.kind, "detail": each.detail}
                for each in events
            )


def _entries(found: Detail) -> Iterator[dict[str, Any]]:
    entries: list[dict[str, Any]] = [
        {
            "at": attempt.at,
            "type": "attempt",
            "channel": attempt.contact.type,
            "contact": attempt.contact.value,
            "retryCount": attempt.retry_count,
            "outcome": attempt.outcome,
            "detail": attempt.detail,
            "providerId": attempt.provider_id,
            "durationMs": attempt.duration_ms,
        }
        for attempt in found.attempts
    ]
    entries += [
        {"at": event.at, "type": event.type, "detail": event.detail or None} for event in found.events
    ]
    common = {
        "client": found.client,
        "id": found.id,
        "correlationId": found.correlation_id,
        "status": found.status,
    }
    for entry in [
        {"at": found.created_at, "type": "accepted"},
        *sorted(entries, key=lambda entry: entry["at"]),
    ]:
        yield common | entry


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
