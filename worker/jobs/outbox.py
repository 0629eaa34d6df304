"""The outbox relay: publishes whatever is still marked and due, and ends what has expired."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from shared.db.batcher import MAX_BATCH_BYTES
from shared.lifecycle.cancellation import Cancellation
from shared.lifecycle.due_work import what_is_due
from shared.model.errors import StoreUnavailableError
from shared.runtime import Loop, Runtime
from worker.jobs.callbacks import CallbackRelay

_POLL_INTERVAL = 0.25
_PAGE = 250
#: After an outage every lease has run out at once. Their holders get this long to commit or renew.
_CALM_AFTER_OUTAGE = 2.0
_PAUSE_AFTER_REFUSAL = 1.0


class Relay:
    def __init__(self, runtime: Runtime, *, recalls: bool) -> None:
        """Only a worker that sends knows the rate limits and destinations well enough to recall parked rows."""
        self._runtime = runtime
        self._cancellation = Cancellation(runtime.database)
        self._callbacks = CallbackRelay(runtime)
        self._recalls = recalls
        self._marks_due, self._endings_due, self._looked = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._any_parked = False

    def loops(self) -> list[Loop]:
        """Apart, since the others must go on while a publish waits for the broker."""
        return [
            self._look(),
            self._on(self._marks_due, self._publish),
            self._on(self._endings_due, self._tidy),
            *([self._on(self._looked, self._recall)] if self._recalls else []),
        ]

    async def _look(self) -> None:
        while True:
            with suppress(StoreUnavailableError):
                due = await what_is_due(self._runtime.database)
                if due.endings:
                    self._endings_due.set()
                if due.marks:
                    self._marks_due.set()
                self._any_parked = due.parked
                self._looked.set()
            await asyncio.sleep(_POLL_INTERVAL)

    async def _on(self, due: asyncio.Event, step: Callable[[], Awaitable[bool]]) -> None:
        """`step` says whether there may be more."""
        while await due.wait():
            due.clear()
            with suppress(StoreUnavailableError):
                if self._is_calm() and await step():
                    due.set()

    def _is_calm(self) -> bool:
        return time.monotonic() - self._runtime.database.last_trouble > _CALM_AFTER_OUTAGE

    async def _publish(self) -> bool:
        if not self._runtime.publisher.connected.is_set():
            return False
        copies = await self._runtime.outbox.take(_PAGE)
        if not await self._runtime.outbox_publisher.publish(copies):
            # The queue is full or missing, or the broker has gone. The marks fall due again by themselves.
            await asyncio.sleep(_PAUSE_AFTER_REFUSAL)
        was_full = len(copies) == _PAGE or sum(len(copy.body) for copy in copies) >= MAX_BATCH_BYTES
        return await self._runtime.dead_letter_queue.publish_due() or was_full

    async def _recall(self) -> bool:
        # What is released while the broker is away would all come back at once.
        if self._runtime.publisher.trouble is None and await self._runtime.throttle.recall(self._any_parked):
            self._marks_due.set()
        return False

    async def _tidy(self) -> bool:
        steps = (self._cancellation.expire, self._callbacks.relay, self._runtime.refusals.take_back)
        return _PAGE in [await step(_PAGE) for step in steps]
