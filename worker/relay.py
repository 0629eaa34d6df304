"""The outbox relay: publishes whatever is still marked and due."""

import asyncio
import time
from contextlib import suppress

from shared.broker.messages import dead_message
from shared.broker.publisher import Confirm
from shared.model.errors import StoreUnavailableError
from shared.runtime import Runtime

_POLL_INTERVAL = 0.25
_PAGE = 250
#: After an outage every lease has run out at once. Their holders get this long to commit or renew.
_CALM_AFTER_OUTAGE = 2.0
_PAUSE_AFTER_REFUSAL = 1.0


class Relay:
    def __init__(self, runtime: Runtime, *, recalls: bool) -> None:
        """Only a worker that sends knows the rate limits and destinations well enough to recall parked rows."""
        self._runtime = runtime
        self._recalls = recalls
        self._next_recall = 0.0
        self._woken = asyncio.Event()

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        while True:
            await self._runtime.publisher.connected.wait()
            self._woken.clear()
            more = False
            if time.monotonic() - self._runtime.database.last_failure > _CALM_AFTER_OUTAGE:
                with suppress(StoreUnavailableError):
                    await self._recall()
                    more = await self._relay_notifications() | await self._relay_letters()
            if not more:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_INTERVAL):
                        await self._woken.wait()

    async def _recall(self) -> None:
        if self._recalls and time.monotonic() >= self._next_recall:
            self._next_recall = time.monotonic() + _POLL_INTERVAL * 0.9
            await self._runtime.pacer.recall()

    async def _relay_notifications(self) -> bool:
        copies = await self._runtime.outbox.take(_PAGE)
        if not await self._runtime.dispatcher.publish(copies):
            # The queue is full or missing, or the broker has gone. The marks fall due again by themselves.
            await asyncio.sleep(_PAUSE_AFTER_REFUSAL)
        return len(copies) == _PAGE

    async def _relay_letters(self) -> bool:
        due = await self._runtime.outbox.take_letters(_PAGE)
        confirms = await asyncio.gather(
            *(self._runtime.publisher.publish(dead_message(*item)) for item in due)
        )
        stored = [
            item.letter.id for item, confirm in zip(due, confirms, strict=True) if confirm is Confirm.STORED
        ]
        if stored:
            await self._runtime.outbox.clear_letters(stored)
        return len(stored) == _PAGE
