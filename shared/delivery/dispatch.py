"""Keeps each work queue short, so that a backlog waits in the outbox, where its flows can take turns.

While a queue has room, a new notification is published as soon as it is committed. Otherwise it stays in the outbox,
due at once, and the dispatcher refills the queue from there. Every gateway and worker has one; they need no leader,
as each reads the queue's length from the broker.
"""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from shared.broker.publisher import Publisher
from shared.broker.topology import Lane
from shared.db.database import Database
from shared.delivery.publish import OutboxPublisher
from shared.delivery.work_queue import WorkQueue
from shared.lifecycle.flow import Flow
from shared.lifecycle.outbox import Outbox
from shared.model.errors import StoreUnavailableError
from shared.model.messages import QueueMessage

#: A reading of a queue's length is used for this long.
_READING_LIFE = 0.1
_POLL_WHILE_FULL = 0.04
_POLL_WHILE_UNSERVED = 0.25
#: A worker's CPU limits the rate of sending, so it leaves a refill to the gateways for this long.
STANDBY_DELAY = 0.12
#: So many from short flows go into a full queue in each poll.
_OVERTAKING = 10


class Dispatcher:
    def __init__(
        self,
        database: Database,
        outbox: Outbox,
        broker: Publisher,
        entries: OutboxPublisher,
        max_queue_length: int | None,
        refill_delay: float,
    ) -> None:
        self._database = database
        self._outbox = outbox
        self._broker = broker
        self._entries = entries
        self._queues: dict[str, WorkQueue] = defaultdict(lambda: WorkQueue(max_queue_length or math.inf))
        self._wakeup = asyncio.Event()
        self._refill_delay = refill_delay
        #: Call it when entries have fallen due.
        self.wake = self._wakeup.set

    def is_congested(self, lane: str) -> bool:
        queue = self._queues[lane]
        if time.monotonic() - queue.read_at > _READING_LIFE:
            self._start_reading(lane)
        return queue.has_backlog or queue.length >= queue.target or not self._broker.connected.is_set()

    def admit(self, flow: Flow, size: int) -> bool:
        """True if a new notification may be `offer`ed once it is committed. Otherwise store it as due, and `wake`."""
        queue = self._queues[flow.lane]
        # A burst is harmless only where other flows' messages can overtake it.
        if self.is_congested(flow.lane) and not (self._broker.has_priorities and queue.may_burst(flow)):
            queue.has_backlog = True
            return False
        queue.note_admission(flow, size)
        return True

    async def offer(self, client: str, messages: Sequence[QueueMessage]) -> None:
        # They may have been admitted on an old reading, to a queue that is long after all.
        queue = self._queues[messages[0].lane]
        may_be_long = time.monotonic() - queue.read_at > _READING_LIFE or queue.is_overfull
        await self._entries.offer(client, messages, is_urgent=may_be_long and not queue.is_filled_by_one_flow)

    async def run(self) -> None:
        while await self._wakeup.wait():
            await self._broker.connected.wait()
            self._wakeup.clear()
            pause: float | None = _POLL_WHILE_UNSERVED
            with suppress(StoreUnavailableError):
                if not self._database.is_recovering:
                    pause = await self._dispatch()
            if pause is not None:
                await asyncio.sleep(pause)
                self.wake()

    async def _dispatch(self) -> float | None:
        """The seconds until the next round, or None if nothing is due."""
        # The two servers are asked at the same time, where the lane is known beforehand.
        readings = {
            lane: self._start_reading(lane) for lane, queue in self._queues.items() if queue.has_backlog
        }
        due: dict[str, dict[Flow, float]] = defaultdict(dict)
        for flow, length in (await self._outbox.due_flows()).items():
            due[flow.lane][flow] = length
        readings |= {lane: self._start_reading(lane) for lane in due.keys() - readings}
        for lane, queue in self._queues.items():
            queue.note_due(len(due.get(lane, ())))
        if not due:
            return None
        # A queue that is slow to answer must not hold up the other lanes.
        await asyncio.wait(readings.values(), timeout=_READING_LIFE)
        return min(await asyncio.gather(*map(self._refill, due, due.values(), strict=True)))

    async def _refill(self, lane: str, due: Mapping[Flow, float]) -> float:
        queue = self._queues[lane]
        if queue.is_refusing:
            return _POLL_WHILE_UNSERVED
        room = queue.target - queue.length
        short = {flow: length for flow, length in due.items() if length < math.inf}
        if room < queue.target / 4:
            queue.refilled_at = time.monotonic()
        elif time.monotonic() - queue.refilled_at >= self._refill_delay:
            taken = await self._publish(
                queue, queue.rotation.allot(due, room), min(sum(short.values()), _OVERTAKING)
            )
            queue.has_backlog = taken >= room
            # Nothing is taken while other processes have the due rows locked.
            return 0.0 if taken else _POLL_WHILE_FULL
        if not queue.consumers:
            return _POLL_WHILE_UNSERVED
        # While the queue is overfull, the outbox gets a share of what leaves it.
        if (room := min(queue.drained // 3, queue.target)) < _OVERTAKING:
            room, due = _OVERTAKING, short
        queue.drained = 0
        if due and queue.length + room <= queue.max_length:
            await self._publish(queue, queue.overtaking.allot(due, room), room)
        return max(_POLL_WHILE_FULL, self._refill_delay)

    async def _publish(self, queue: WorkQueue, counts: Counter[Flow], urgent: float) -> int:
        """The first `urgent` messages, which are those of the shortest flows, overtake the queue."""

        def note_refusal(confirms: asyncio.Future[list[bool]]) -> None:
            # The queue is full or missing. The entries fall due again by themselves.
            if not confirms.cancelled() and not all(confirms.result()):
                queue.refused_at = time.monotonic()

        messages = await self._outbox.take(counts)
        for message in messages:
            queue.add(len(message.body))
        self._entries.publish(messages, urgent).add_done_callback(note_refusal)
        return len(messages)

    def _start_reading(self, lane: str) -> asyncio.Task[None]:
        queue = self._queues[lane]
        queue.reading = queue.reading or asyncio.create_task(self._read(lane, queue))
        return queue.reading

    async def _read(self, lane: str, queue: WorkQueue) -> None:
        expected = queue.length - self._entries.unconfirmed[lane]
        try:
            if queue.is_refusing:
                return
            if depth := await self._broker.depth(Lane(lane).work_queue):
                queue.note_reading(depth, expected)
            elif self._broker.connected.is_set():
                queue.refused_at = time.monotonic()
        finally:
            queue.reading = None
