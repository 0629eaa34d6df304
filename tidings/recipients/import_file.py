"""`tidings recipients import`: reads a batch while those before it are saved, and says what became of the rows."""

import asyncio
import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import batched

from shared.features.imports.service import Importer, Row
from shared.features.recipients.store import Changed
from shared.model import exact_json
from shared.model.errors import Fault, InvalidInputError, StoreUnavailableError
from tidings.client.items import Item, Position, UnreadableError, size_of
from tidings.operating import percent_bar
from tidings.recipients.columns import KEY, Column, Naming, keep_as_data
from tidings.recipients.rows import read_rows
from tidings.terminal import warn

BATCH = 2000
_BATCH_BYTES = 2_000_000
#: One batch joins its topics while the next is written.
_SAVED_AT_ONCE = 2
#: After so many rows, the batches that are being saved get a turn.
_TURN = 100
#: A column with such a name may hold words, such as `English`.
_OFTEN_FREE_TEXT = ("locale", "timeZone", "quietHours")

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
    #: The start of the first batch that was begun and not finished.
    partly_saved_from: str | None = None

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
        self._saving = deque[asyncio.Task[None]]()
        self._unfinished: list[str] = []
        #: By field.
        self._headers: dict[str, str] = {}

    async def run(self, source: io.BufferedReader, naming: Naming, encoding: str | None) -> None:
        summary, size, bar = self._summary, size_of(source), percent_bar()
        task = bar.add_task("", total=size)
        # A pipe may block the event loop for longer than a statement may take.
        most_while_reading = 0 if size is None else _SAVED_AT_ONCE
        try:
            with bar, closing(read_rows(source, naming, encoding, self._note_columns)) as items:
                while batch := await self._read_batch(items):
                    await self._wait_until_saving(_SAVED_AT_ONCE - 1)
                    self._saving.append(asyncio.create_task(self._save(batch)))
                    await self._wait_until_saving(most_while_reading)
                    bar.update(task, completed=source.tell() if size else 0, description=str(summary))
                await self._wait_until_saving(0)
        except StoreUnavailableError as error:
            summary.unavailable = str(error)
        finally:
            # After Ctrl-C or a failure, the batches under way are finished and counted.
            while self._saving:
                with suppress(StoreUnavailableError):
                    await self._wait_until_saving(0)
        if not (summary.saved or summary.refused or summary.unreadable or summary.unavailable):
            summary.unreadable = "the file holds no recipients"

    async def _read_batch(self, items: Iterator[Item]) -> _Batch:
        """Takes all of it before it checks any, which is faster than alternating between the two."""
        batch: _Batch = []
        for group in batched(await self._take(items), _TURN, strict=False):
            rows = iter(self._importer.read([item.value for item in group if not item.fault]))
            for item in group:
                row = InvalidInputError.of("", item.fault) if item.fault else next(rows)
                if isinstance(row, InvalidInputError):
                    row = InvalidInputError([self._reworded(each, item) for each in row.faults])
                batch.append((item.position, row))
            await _give_turn()
        return batch

    def _note_columns(self, columns: list[Column]) -> None:
        self._headers |= {field: header for header, field in columns}
        _show_columns(columns)

    def _reworded(self, fault: Fault, item: Item) -> Fault:
        field, cause = _field(fault.field, item), fault.cause
        if (name := field.partition(".")[0]) in _OFTEN_FREE_TEXT and name in self._headers:
            cause += f"; or {keep_as_data(self._headers[name])}"
        return Fault(field, cause)

    async def _take(self, items: Iterator[Item]) -> list[Item]:
        """Ends quietly where the file does, so that what was read before a fault is still saved."""
        taken, size = [], 0
        try:
            for item in items:
                taken.append(item)
                size += _size(item.value)
                if len(taken) == BATCH or size > _BATCH_BYTES:
                    break
                if len(taken) % _TURN == 0:
                    await _give_turn()
        except UnreadableError as error:
            self._summary.unreadable = str(error)
        return taken

    async def _save(self, batch: _Batch) -> None:
        self._unfinished.append(start := str(batch[0][0]))
        self._summary.partly_saved_from = self._unfinished[0]
        await self._importer.save([row for _, row in batch], self._topics, partial(self._count, batch))
        self._unfinished.remove(start)
        self._summary.partly_saved_from = next(iter(self._unfinished), None)

    async def _wait_until_saving(self, most: int) -> None:
        """If it is cancelled, the batches go on."""
        while len(self._saving) > most:
            await asyncio.wait([self._saving[0]])
            self._saving.popleft().result()

    def _count(self, batch: _Batch, results: list[Changed | Exception]) -> None:
        summary = self._summary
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


async def _give_turn() -> None:
    """From one statement's reply to the next statement takes several passes of the event loop."""
    for _ in range(4):
        await asyncio.sleep(0)


def _size(value: object) -> int:
    try:
        return len(exact_json.dumps(value))
    except UnicodeEncodeError:
        return len(repr(value))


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
