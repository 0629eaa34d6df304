"""The audit trail as JSON Lines or CSV, a page at a time."""

from collections.abc import AsyncIterator, Iterable, Iterator
from enum import StrEnum
from typing import Any

from pydantic_core import to_json

from shared.features.notifications.report import Detail, Reporter
from shared.features.notifications.store import Search
from shared.model.spreadsheet import csv_header, csv_rows

_CSV_HEADER = (
    "at,client,id,correlationId,status,type,channel,contact,retryCount,outcome,detail,providerId,durationMs"
    ",to,broadcast"
)
COLUMNS = _CSV_HEADER.split(",")
_PAGE = 200


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


async def export(reporter: Reporter, search: Search, kind: Format) -> AsyncIterator[bytes]:
    """The newest notification first, each with its entries in order; then other programs' messages."""
    encode = _as_csv if kind is Format.CSV else _as_lines
    if kind is Format.CSV:
        yield csv_header(COLUMNS)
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
    common = found.model_dump(include={"client", "id", "correlation_id", "status", "to", "broadcast"})
    yield common | {"at": found.created_at, "type": "accepted"}
    yield from (common | entry for entry in sorted(entries, key=lambda entry: entry["at"]))


def _as_lines(entries: Iterable[dict[str, Any]]) -> bytes:
    return b"".join(to_json({name: entry.get(name) for name in COLUMNS}) + b"\n" for entry in entries)


def _as_csv(entries: Iterable[dict[str, Any]]) -> bytes:
    return csv_rows(map(entry.get, COLUMNS) for entry in entries)
