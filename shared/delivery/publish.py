"""Publishes outbox marks, and clears those that the broker confirms."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from shared.broker.messages import work_message
from shared.broker.publisher import Confirm, Publisher
from shared.lifecycle.outbox import Outbox
from shared.lifecycle.records import QueueMessage
from shared.model.errors import StoreUnavailableError
from shared.telemetry.traces import Tracer

#: Past these, a new mark is left for the relay, so that a stalled broker cannot fill the memory.
_MAX_UNCONFIRMED = 5000
_MAX_UNCONFIRMED_BYTES = 32 * 1024 * 1024
_BACKPRESSURE_LIMIT = 0.5
#: No notification waits for this. By then a worker has usually claimed the row, which leaves nothing to clear.
_CLEAR_INTERVAL = 1.0


class OutboxPublisher:
    def __init__(self, publisher: Publisher, outbox: Outbox, tracer: Tracer) -> None:
        self._tracer = tracer
        self._publisher = publisher
        self._outbox = outbox
        self._loop = asyncio.get_running_loop()
        self._unconfirmed: set[asyncio.Task[bool]] = set()
        self._unconfirmed_bytes = 0
        self._confirmed: list[tuple[str, int]] = []

    async def offer(self, copies: Sequence[QueueMessage]) -> None:
        """Starts publishing. The marks are already committed, so nobody needs to wait for the confirms."""
        deadline = None
        for copy in copies:
            while self._is_full():
                deadline = deadline or self._loop.time() + _BACKPRESSURE_LIMIT
                if self._publisher.trouble or self._loop.time() > deadline:
                    return
                await asyncio.sleep(0.01)
            self._start(copy)

    async def publish(self, copies: Sequence[QueueMessage]) -> bool:
        """True if the broker stored them all."""
        return all(await asyncio.gather(*map(self._start, copies)))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_CLEAR_INTERVAL)
            await self._clear()

    async def finish(self) -> None:
        if self._unconfirmed:
            await asyncio.wait(self._unconfirmed, timeout=1)
        await self._clear()

    def _is_full(self) -> bool:
        return len(self._unconfirmed) >= _MAX_UNCONFIRMED or self._unconfirmed_bytes >= _MAX_UNCONFIRMED_BYTES

    def _start(self, copy: QueueMessage) -> asyncio.Task[bool]:
        task = self._loop.create_task(self._publish(copy))
        self._unconfirmed.add(task)
        self._unconfirmed_bytes += len(copy.body)
        return task

    async def _publish(self, copy: QueueMessage) -> bool:
        try:
            with self._tracer.span("publish", "producer", copy.traceparent) as span:
                stored = await self._publisher.publish(work_message(copy, span.traceparent)) is Confirm.STORED
                span.note(failed=not stored)
        finally:
            self._unconfirmed.discard(asyncio.current_task())
            self._unconfirmed_bytes -= len(copy.body)
        if stored:
            self._confirmed.append((copy.key, copy.version))
        return stored

    async def _clear(self) -> None:
        confirmed, self._confirmed = self._confirmed, []
        # A mark that stays costs only a spare copy.
        with suppress(StoreUnavailableError):
            await self._outbox.clear(confirmed)
