"""How many calls one destination gets at a time: one more with each success, half as many after a timeout."""

import asyncio
import time
from collections import deque

from shared.delivery.call import Call
from shared.delivery.throttling.saturation import AnswerCount, CpuSaturation
from shared.lifecycle.records import Priority
from shared.model.outcome import Result

INITIAL_LIMIT = 8
_KEEP_LEARNED = 600.0
_KEEP_OTHERS = 30.0
#: How long a call may wait for a slot while this process's CPU, and not the destination, is the limit.
_SATURATED_TIMEOUT = 3.0


class AdaptiveLimiter:
    def __init__(self, ceiling: int, all_answers: AnswerCount) -> None:
        self.limit = min(INITIAL_LIMIT, ceiling)
        self._in_flight = 0
        self._last_progress = time.monotonic()
        self._ceiling = ceiling
        self._queues: list[deque[asyncio.Future[bool]]] = [deque() for _ in Priority]
        self._cpu = CpuSaturation(all_answers)
        self._answers = self._last_answers = 0.0  # in this period, and in the one before
        self._latency = 0.0
        #: A wait for a slot has timed out, and no slot has been free since.
        self.is_congested = False
        self.is_timing_out = False

    @property
    def is_answering(self) -> bool:
        return self._last_answers >= 1 and not self.is_timing_out

    def would_time_out(self, timeout: float, priority: int) -> bool:
        """Whether a wait for a slot looks too long to begin."""
        if self._in_flight < self.limit or self._cpu.is_saturated():
            return False
        each = max(self._latency, time.monotonic() - self._last_progress)
        ahead = sum(map(len, self._queues[: priority + 1]))
        return (ahead + 1) * each / self.limit > timeout / 2 or each > timeout

    async def acquire(self, timeout: float, priority: int) -> bool:
        """True if a slot came in time, and `release` must follow."""
        if self._in_flight < self.limit:
            if not self._in_flight:
                self._last_progress = time.monotonic()
            self._in_flight += 1
            self.is_congested = False
            return True
        loop = asyncio.get_running_loop()
        slot: asyncio.Future[bool] = loop.create_future()
        self._queues[priority].append(slot)
        loop.call_later(timeout, self._time_out, slot, priority, timeout, timeout)
        return await slot

    def release(self) -> None:
        self._in_flight -= 1
        for queue in self._queues:
            while queue and self._in_flight < self.limit:
                if not (slot := queue.popleft()).done():
                    slot.set_result(True)
                    self._in_flight += 1

    def learn_from(self, call: Call) -> None:
        if call.timed_out or call.outcome.result is Result.THROTTLED:
            self.limit = max(1, self.limit // 2)
            if call.timed_out:
                self.is_timing_out = True
                # One parked notification takes its slot, so that a recovery is noticed.
                self._answers += 0.5
            return
        self._last_progress, self.is_timing_out = time.monotonic(), False
        self._answers += 1
        self._cpu.note_answer()
        self._latency += (call.seconds - self._latency) / 4
        # A limit that is not in use has not been shown to be safe.
        if call.outcome.result is Result.SENT and self.limit < min(
            self._ceiling, 2 * self._in_flight + INITIAL_LIMIT
        ):
            self.limit += 1

    def end_period(self) -> int:
        """How many parked notifications to release, going by the answers of the period that ends."""
        self._last_answers, self._answers = self._answers, 0.0
        return max(0, int(2 * self._last_answers) - sum(map(len, self._queues))) if self._last_answers else 0

    def is_worth_keeping(self) -> bool:
        """What a limiter has learned is kept for a while; one that has learned little can be made again."""
        keep_for = _KEEP_LEARNED if self.is_timing_out or self.limit > 2 * INITIAL_LIMIT else _KEEP_OTHERS
        return bool(self._in_flight) or time.monotonic() - self._last_progress < keep_for

    def _time_out(self, slot: asyncio.Future[bool], priority: int, timeout: float, waited: float) -> None:
        if slot.done():
            return
        if waited < _SATURATED_TIMEOUT and self._cpu.is_saturated():
            slot.get_loop().call_later(timeout, self._time_out, slot, priority, timeout, waited + timeout)
            return
        self.is_congested = True
        slot.set_result(False)
        queue = self._queues[priority]
        while queue and queue[0].done():
            queue.popleft()
