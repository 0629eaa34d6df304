"""Publishes outbox entries, and clears those that the broker confirms."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Sequence
from contextlib import suppress

from shared.broker.messages import work_message
from shared.broker.publisher import Confirm, Publisher
from shared.delivery.gathering import Gathering
from shared.lifecycle.outbox import Outbox, Published
from shared.model.errors import StoreUnavailableError
from shared.model.messages import QueueMessage
from shared.telemetry.traces import Tracer

#: Past these, a new entry is left for the dispatcher, so that a stalled broker cannot fill the memory.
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
        #: By client, so that one's load makes no other's lone message wait.
        self._gatherings: dict[str, Gathering] = defaultdict(Gathering)
        self._confirmed: list[Published] = []
        #: By lane.
        self.unconfirmed: Counter[str] = Counter()

    async def offer(self, client: str, messages: Sequence[QueueMessage], *, is_urgent: bool) -> None:
        """Starts publishing. The entries are already committed, so nobody needs to wait for the confirms."""
        deadline, after = None, None if is_urgent else self._gatherings[client].join()
        for message in messages:
            while self._is_full():
                deadline = deadline or self._loop.time() + _BACKPRESSURE_LIMIT
                if self._publisher.failure or self._loop.time() > deadline:
                    return
                await asyncio.sleep(0.01)
            self._start(message, is_urgent, after)

    def publish(self, messages: Sequence[QueueMessage], urgent: float) -> asyncio.Future[list[bool]]:
        """Whether the broker stored each. The first `urgent` get a high priority."""
        return asyncio.gather(
            *(self._start(message, place < urgent) for place, message in enumerate(messages))
        )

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

    def _start(
        self, message: QueueMessage, is_urgent: bool, after: Awaitable[None] | None = None
    ) -> asyncio.Task[bool]:
        task = self._loop.create_task(self._publish(message, is_urgent, after))
        self._unconfirmed.add(task)
        self._unconfirmed_bytes += len(message.body)
        self.unconfirmed[message.lane] += 1
        return task

    async def _publish(self, message: QueueMessage, is_urgent: bool, after: Awaitable[None] | None) -> bool:
        try:
            if after:
                await after
            with self._tracer.span("publish", "producer", message.traceparent) as span:
                outgoing = work_message(message, span.traceparent, is_urgent=is_urgent)
                stored = await self._publisher.publish(outgoing) is Confirm.STORED
                span.note(failed=not stored)
        finally:
            self._unconfirmed.discard(asyncio.current_task())
            self._unconfirmed_bytes -= len(message.body)
            self.unconfirmed[message.lane] -= 1
        if stored:
            self._confirmed.append(Published(message.key, message.version))
        return stored

    async def _clear(self) -> None:
        confirmed, self._confirmed = self._confirmed, []
        # An entry that stays costs only a duplicate message.
        with suppress(StoreUnavailableError):
            await self._outbox.clear(confirmed)
