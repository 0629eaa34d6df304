"""Keeps each running broadcast a little ahead of delivery, and ends the notifications of a cancelled one.

The process that accepts a broadcast starts on it. A worker takes over any that nobody has touched for a second.
"""

import asyncio
import time
from contextlib import suppress

from shared.delivery.dispatch import Dispatcher
from shared.features.broadcasts.store import BroadcastStore
from shared.lifecycle.cancellation import Cancellation
from shared.lifecycle.expansion import STOPPABLE, Expansion
from shared.model.broadcast import BroadcastState
from shared.model.errors import StoreUnavailableError

PAGE = 500
_PAUSE_WHILE_AHEAD = 0.1
#: Delivery is then slow enough for the workers' own polls.
_STOP_AFTER = 1.0


class Expander:
    def __init__(
        self, store: BroadcastStore, expansion: Expansion, cancellation: Cancellation, dispatcher: Dispatcher
    ) -> None:
        self._store = store
        self._expansion = expansion
        self._cancellation = cancellation
        self._dispatcher = dispatcher
        self._wakeup = asyncio.Event()
        self.wake = self._wakeup.set
        self._sweeping: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        while await self._wakeup.wait():
            self._wakeup.clear()
            with suppress(StoreUnavailableError):
                await self._work()

    async def expand(self, key: str, size: int = PAGE) -> int:
        if count := await self._expansion.expand(key, size):
            self._dispatcher.wake()
        return count

    def sweep(self, key: str) -> asyncio.Task[None]:
        """Of a cancelled one. In a task, so that it holds up no other broadcast."""
        if key not in self._sweeping:
            self._sweeping[key] = asyncio.create_task(self._sweep(key))
        return self._sweeping[key]

    async def _work(self) -> None:
        progressed_at = time.monotonic()
        while time.monotonic() - progressed_at < _STOP_AFTER and (active := await self._store.active()):
            started = time.monotonic()
            for key, state in active:
                if state is BroadcastState.CANCELLED:
                    self.sweep(key)
                elif await self.expand(key):
                    progressed_at = time.monotonic()
            if progressed_at < started:
                await asyncio.sleep(_PAUSE_WHILE_AHEAD)

    async def _sweep(self, key: str) -> None:
        # If it is cut short it stays due, and a worker repeats it.
        try:
            with suppress(StoreUnavailableError):
                for status in STOPPABLE:
                    after = key
                    while keys := await self._expansion.keys_with(status, after):
                        await self._cancellation.stop(keys)
                        after = keys[-1]
                after = key
                while keys := await self._expansion.revocable_keys(after):
                    await self._cancellation.stop(keys)
                    await self._cancellation.withdraw(keys)
                    after = keys[-1]
                await self._store.count_audience(key)
                await self._store.note_swept(key)
        finally:
            del self._sweeping[key]
