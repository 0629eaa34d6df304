"""What one process knows of a lane's work queue, and how long it lets that queue grow."""

import asyncio
import math
import time

from shared.broker.admin import Depth
from shared.db.batcher import MAX_BATCH_BYTES
from shared.delivery.fairness import Rotation
from shared.lifecycle.flow import Flow

#: The ready messages to keep in a work queue: a fraction of a second's work for one worker.
QUEUE_TARGET = 500
_MIN_TARGET = 8
#: The way through the outbox costs a tenth more, so a lone flow may fill the queue to this multiple of its target.
_BURST = 10
_PAUSE_AFTER_REFUSAL = 1.0
_SHARED_FOR = 5.0


class WorkQueue:
    def __init__(self, max_length: float) -> None:
        self.max_length = max_length
        self.length = 0  # as last read, and what has been published since
        self.consumers = 0
        self.read_at = self.refused_at = -math.inf
        self.reading: asyncio.Task[None] | None = None
        self.refilled_at = -math.inf  # when it was last seen full, or refilled by another process
        self.drained = 0  # between the last two readings, if it is overfull
        self.has_backlog = False  # in the outbox
        self.is_shared = False  # by several flows, lately
        self._shared_at = -math.inf
        self.rotation, self.overtaking = Rotation(), Rotation()
        self._mean_size = 1.0
        #: The flow that has had the latest admissions, and how many since the queue was last short.
        self._last_flow: Flow | None = None
        self._run = 0

    @property
    def target(self) -> int:
        """Fewer while flows compete, as each waits behind the others' messages; and fewer large ones."""
        by_size = max(_MIN_TARGET, MAX_BATCH_BYTES // self._mean_size)
        return int(min(QUEUE_TARGET // 2 if self.is_shared else QUEUE_TARGET, by_size, self.max_length))

    @property
    def is_overfull(self) -> bool:
        """More than refills can account for: a burst, retries, or other programs' messages."""
        return self.length > 2 * self.target

    @property
    def is_refusing(self) -> bool:
        return time.monotonic() - self.refused_at < _PAUSE_AFTER_REFUSAL

    @property
    def is_filled_by_one_flow(self) -> bool:
        return self._run >= self.target / 4

    def may_burst(self, flow: Flow) -> bool:
        is_alone = flow == self._last_flow and self.is_filled_by_one_flow and not self.has_backlog
        return is_alone and self.consumers > 0 and self.length < min(_BURST * self.target, self.max_length)

    def note_due(self, flows: int) -> None:
        self.has_backlog, now = flows > 0, time.monotonic()
        if flows > 1:
            self._shared_at = now
        self.is_shared = flows > 0 and now - self._shared_at < _SHARED_FOR

    def note_admission(self, flow: Flow, size: int) -> None:
        self._last_flow, self._run = flow, self._run + 1 if flow == self._last_flow else 1
        self.add(size)

    def add(self, size: int) -> None:
        self.length += 1
        self._mean_size += (size - self._mean_size) / _MIN_TARGET

    def note_reading(self, depth: Depth, expected: int) -> None:
        """`expected` is what it would have held, had nobody else consumed or published since the last reading."""
        change = depth.messages - expected
        self.length += change
        self.consumers, self.read_at = depth.consumers, time.monotonic()
        self.drained = -change if self.is_overfull else 0
        if change >= self.target / 4:
            self.refilled_at = self.read_at
        if self.length < self.target / 4:
            self._run = 0
