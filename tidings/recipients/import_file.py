"""`tidings recipients import`: reads a batch while the one before it is saved, and says what became of the rows."""

import asyncio
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from shared.features.imports.service import Importer, Row
from shared.model.errors import InvalidInputError, StoreUnavailableError
from tidings.client.items import Item, Position, UnreadableError, size_of
from tidings.operating import percent_bar
from tidings.recipients.columns import KEY, Column, Naming
from tidings.recipients.rows import read_rows
from tidings.terminal import warn

BATCH = 1000
_BATCH_BYTES = 2_000_000
#: After so many rows, the batch that is being saved gets a turn.
_TURN = 25

_Batch = list[tuple[Position, Row]]


@dataclass
class Summary:
    """Counts rows."""

    created: int = 0
    changed: int = 0
    unchanged: int = 0
    refused: int = 0
    #: Of those created.
    without_contact: int = 0
    #: Why the end of the file was not reached.
    unreadable: str | None = None
    unavailable: str | None = None

    @property
    def saved(self) -> int:
        return self.created + self.changed + self.unchanged

    def __str__(self) -> str:
        bare = f" ({self.without_contact:,} with no contact)" if self.without_contact else ""
        known = f"{self.changed:,} changed, {self.unchanged:,} unchanged"
        return f"{self.created:,} created{bare}, {known}, {self.refused:,} refused"


class FileImport:
    def __init__(self, importer: Importer, topics: Sequence[str], summary: Summary) -> None:
        self._importer, self._topics, self._summary = importer, topics, summary

    async def run(self, source: io.BufferedReader, naming: Naming, encoding: str | None) -> None:
        summary, size, bar = self._summary, size_of(source), percent_bar()
        task = bar.add_task("", total=size)
        saving = asyncio.ensure_future(asyncio.sleep(0))
        try:
            with bar, closing(read_rows(source, naming, encoding, _show_columns)) as items:
                while batch := await self._read_batch(items):
                    await asyncio.shield(saving)
                    saving = asyncio.create_task(self._save(batch))
                    if size is None:
                        # A pipe may block the event loop for longer than a statement may take.
                        await asyncio.shield(saving)
                    bar.update(task, completed=source.tell() if size else 0, description=str(summary))
                await asyncio.shield(saving)
        except StoreUnavailableError as error:
            summary.unavailable = str(error)
        finally:
            # After Ctrl-C, the batch under way is finished and counted.
            await asyncio.gather(saving, return_exceptions=True)
        if not (summary.saved or summary.refused or summary.unreadable or summary.unavailable):
            summary.unreadable = "the file holds no recipients"

    async def _read_batch(self, items: Iterator[Item]) -> _Batch:
        """Ends quietly where the file does, so that what was read before a fault is still saved."""
        batch: _Batch = []
        size = 0
        try:
            for item in items:
                batch.append((item.position, self._read(item)))
                size += len(repr(item.value))
                if len(batch) == BATCH or size > _BATCH_BYTES:
                    break
                if len(batch) % _TURN == 0:
                    await asyncio.sleep(0)
        except UnreadableError as error:
            self._summary.unreadable = str(error)
        return batch

    def _read(self, item: Item) -> Row:
        try:
            return InvalidInputError.of("", item.fault) if item.fault else self._importer.read(item.value)
        except InvalidInputError as error:
            return InvalidInputError([each._replace(field=_field(each.field, item)) for each in error.faults])

    async def _save(self, batch: _Batch) -> None:
        summary, results = self._summary, await self._importer.save([row for _, row in batch], self._topics)
        for (position, _), result in zip(batch, results, strict=True):
            if isinstance(result, Exception):
                summary.refused += 1
                warn(f"{position}: {result}")
            elif result.old is None:
                summary.created += 1
                summary.without_contact += not result.new.contacts
            elif result.old is result.new:
                summary.unchanged += 1
            else:
                summary.changed += 1


def _field(path: str, item: Item) -> str:
    """`contacts[1].value` means nothing to someone who wrote a column, so it is named by its type."""
    if (found := re.fullmatch(r"contacts\[(\d+)\]\.value", path)) and isinstance(
        item.value["contacts"], list
    ):
        return str(item.value["contacts"][int(found[1])].get("type", path))
    return path


def _show_columns(columns: list[Column]) -> None:
    last = max(number for number, column in enumerate(columns, 1) if column.header)
    named = (
        f"{header or f'column {number}'} → {'data' if field == KEY else field}"
        for number, (header, field) in enumerate(columns[:last], 1)
    )
    warn(f"Columns: {', '.join(named)}")
