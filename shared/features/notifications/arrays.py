"""Accepts an array piece by piece, so that only a little of it is ever decoded, and others get their turn."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from shared.features.capacity.decoding import Decoding, decoded_size
from shared.features.capacity.threads import in_thread
from shared.features.notifications.accept import Acceptor, is_outage
from shared.features.notifications.rows import Submitter
from shared.features.notifications.storage import Answer
from shared.features.templates.sandbox import Budget
from shared.model.errors import InvalidInputError, MalformedBodyError, OverRateError, StoreUnavailableError
from shared.model.fields import printable
from shared.model.intake import decode_json, decode_without_repeats
from shared.model.notification import Notification

ITEMS_PER_PIECE = 125
_PIECE_BYTES = 1024 * 1024

_Refusal = OverRateError | StoreUnavailableError | None


class Result(NamedTuple):
    #: None if it has none that can be read.
    id: str | None
    answer: Answer | MalformedBodyError


@dataclass
class ArrayIntake:
    """For one array."""

    acceptor: Acceptor
    validate: Callable[[Any], Notification]
    decoding: Decoding
    submitter: Submitter
    _budget: Budget = field(default_factory=Budget)
    _results: dict[int, Result] = field(default_factory=dict)
    #: Once set, it is the answer to the items that are left, which are not even validated.
    _refusal: _Refusal = None
    #: By id, the end of the latest piece that has it.
    _ends: dict[str, asyncio.Event] = field(default_factory=dict)

    async def accept(self, items: Sequence[bytes], *, is_light: bool) -> list[Result]:
        """One result for each item's JSON, in order."""
        if is_light:
            await self._store(self._read(items, range(len(items)), None, set()))
        else:
            await self._accept_in_pieces(items)
        return [self._results[position] for position in range(len(items))]

    async def _accept_in_pieces(self, items: Sequence[bytes]) -> None:
        client = self.submitter.client.name
        pieces = await in_thread(client, lambda: list(_pieces(items)))
        async with asyncio.TaskGroup() as group:
            for positions, size in pieces:
                held = await self.decoding.acquire(client, size)
                may_go_on, end = asyncio.Event(), asyncio.Event()
                task = group.create_task(self._accept_piece(items, positions, may_go_on, end))
                task.add_done_callback(partial(self._end_piece, held, may_go_on, end))
                await may_go_on.wait()
        self._extend_retry_after()

    async def _accept_piece(
        self, items: Sequence[bytes], positions: range, may_go_on: asyncio.Event, end: asyncio.Event
    ) -> None:
        # Read once: an earlier piece may set it meanwhile.
        refusal = self._refusal
        repeats = await self._repeats(items, positions) if isinstance(refusal, OverRateError) else set()
        valid = await in_thread(self.submitter.client.name, self._read, items, positions, refusal, repeats)
        # Of two items with one id, the first must be stored.
        for item_id in {notification.id for notification in valid.values() if notification.id}:
            if earlier := self._ends.get(item_id):
                await earlier.wait()
            self._ends[item_id] = end
        # The next piece must not wait for this one's inline sends.
        if any(notification.is_immediate for notification in valid.values()):
            may_go_on.set()
        elif not any(notification.needs_rendering for notification in valid.values()):
            # Rendering has turns of its own.
            async with self.decoding.storing[self.submitter.client.name]:
                return await self._store(valid)
        return await self._store(valid)

    def _end_piece(self, held: int, may_go_on: asyncio.Event, end: asyncio.Event, _: object) -> None:
        self.decoding.remove(self.submitter.client.name, held)
        may_go_on.set()
        end.set()

    async def _repeats(self, items: Sequence[bytes], positions: range) -> set[str]:
        """The ids that are free although the client is over its rate."""
        client = self.submitter.client.name
        ids = await in_thread(client, lambda: [_id_in(items[position]) for position in positions])
        with suppress(StoreUnavailableError):
            return set(await self.acceptor.lookup.statuses(client, list(filter(None, ids))))
        return set()

    def _read(
        self, items: Sequence[bytes], positions: range, refusal: _Refusal, repeats: set[str]
    ) -> dict[int, Notification]:
        valid = {}
        for position in positions:
            item = items[position]
            if refusal and (item_id := _id_in(item)) not in repeats:
                self._results[position] = Result(item_id, refusal)
                continue
            try:
                valid[position] = self.validate(decode_without_repeats(item))
            except (InvalidInputError, MalformedBodyError) as error:
                # Its traceback and its cause would keep the decoded item in memory.
                error.__traceback__ = error.__context__ = None
                self._results[position] = Result(_id_in(item), error)
        return valid

    async def _store(self, valid: dict[int, Notification]) -> None:
        answers = await self.acceptor.accept(list(valid.values()), self.submitter, self._budget)
        for (position, notification), answer in zip(valid.items(), answers, strict=True):
            self._results[position] = Result(notification.id, answer)
            if isinstance(answer, OverRateError) or is_outage(answer):
                self._refusal = answer  # type: ignore[assignment]

    def _extend_retry_after(self) -> None:
        """Each piece knew only of its own items."""
        refused = [each.answer for each in self._results.values() if isinstance(each.answer, OverRateError)]
        if rate := self.submitter.client.rate:
            for error in refused:
                error.retry_after = min(len(refused) * rate.interval, rate.seconds)


def _pieces(items: Sequence[bytes]) -> Iterator[tuple[range, int]]:
    """The positions in each, and its size once decoded."""
    start = size = 0
    for end, item in enumerate(items, 1):
        size += decoded_size(item)
        if size >= _PIECE_BYTES or end - start == ITEMS_PER_PIECE or end == len(items):
            yield range(start, end), size
            start, size = end, 0


def _id_in(item: bytes) -> str | None:
    with suppress(MalformedBodyError):
        if isinstance(fields := decode_json(item), dict):
            given = next((value for name, value in fields.items() if name.strip(" _-").lower() == "id"), None)
            return printable(str(given).strip(), 200) if type(given) in (str, int) else None
    return None
