"""Batches round trips, not waiting: whatever arrives while one statement runs goes into the next."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence

from shared.model.errors import StoreDataError, StoreFaultError, StoreUnavailableError

MAX_BATCH_BYTES = 4 * 1024 * 1024


class Batcher[Item, Result]:
    """`run` gives one result for each item, in order. Items of equal `identity` never share a statement."""

    def __init__(
        self,
        run: Callable[[list[Item]], Awaitable[Sequence[Result]]],
        size: int,
        identity: Callable[[Item], Hashable] | None = None,
        weight: Callable[[Item], int] | None = None,
    ) -> None:
        self._run = run
        self._size = size
        self._identity = identity
        self._weight = weight
        self._waiting: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._drainer: asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()

    def submit(self, item: Item) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = self._loop.create_future()
        self._waiting.append((item, future))
        if self._drainer is None:
            self._drainer = self._loop.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        try:
            while self._waiting:
                await self._execute(self._next_batch())
        finally:
            self._drainer = None

    def _next_batch(self) -> list[tuple[Item, asyncio.Future[Result]]]:
        batch: list[tuple[Item, asyncio.Future[Result]]] = []
        repeats, seen, weight = [], set(), 0
        while self._waiting and len(batch) < self._size and weight < MAX_BATCH_BYTES:
            entry = self._waiting.popleft()
            if self._identity:
                identity = self._identity(entry[0])
                if identity in seen:
                    repeats.append(entry)
                    continue
                seen.add(identity)
            if self._weight:
                weight += self._weight(entry[0])
            batch.append(entry)
        self._waiting.extendleft(reversed(repeats))
        return batch

    async def _execute(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        try:
            results = await self._run([item for item, _ in batch])
        except Exception as error:
            if isinstance(error, StoreDataError) and len(batch) > 1:
                await self._execute(batch[: len(batch) // 2])
                await self._execute(batch[len(batch) // 2 :])
                return
            if isinstance(error, StoreUnavailableError) and not isinstance(error, StoreFaultError):
                # Those behind would each wait out another timeout.
                batch += self._waiting
                self._waiting.clear()
            for _, future in batch:
                if not future.done():
                    # One shared exception would gather every waiter's traceback.
                    shared = isinstance(error, StoreUnavailableError)
                    future.set_exception(type(error)(*error.args) if shared else error)
        else:
            for (_, future), result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)
