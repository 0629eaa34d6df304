"""How many calls one destination gets at a time: one more with each success, half as many after a timeout."""

import asyncio
import math
import time

from shared.delivery.call import Call
from shared.delivery.fairness import FairQueue
from shared.delivery.throttling.saturation import AnswerCount, CpuSaturation
from shared.lifecycle.flow import Flow
from shared.model.outcome import Result
from shared.providers.base import Provider

INITIAL_LIMIT = 8
#: Flows under their share may exceed the limit by this many, so that they need not wait for a slow call to end.
_RESERVE = 8
#: On a busy machine, a row may be parked seconds after the decision to park it.
_EXPECT_PARKED = 10.0
_KEEP_LEARNED = 600.0
_KEEP_OTHERS = 30.0
#: How long a call may wait for a slot while this process's CPU, and not the destination, is the limit.
_SATURATED_TIMEOUT = 3.0


class AdaptiveLimiter:
    def __init__(self, provider: Provider, ceiling: int, all_answers: AnswerCount) -> None:
        self._provider = provider
        self._ceiling = ceiling
        self._window = min(INITIAL_LIMIT, ceiling)
        self._in_flight = 0
        self._calls: dict[Flow, int] = {}  # in flight
        self._last_progress = time.monotonic()
        self._parked_at = -math.inf  # when rows were last known to wait for it
        self._timed_out: set[Flow] = set()
        self._last_address: str | None = None  # that it answered
        self._queue: FairQueue[tuple[Flow, asyncio.Future[bool]]] = FairQueue()
        self._cpu = CpuSaturation(all_answers)
        self._answers = self._last_answers = 0.0  # in this period, and in the one before
        self._latency = 0.0
        #: A wait for a slot has timed out, and no slot has been free since.
        self.is_congested = False
        self.is_timing_out = False

    @property
    def limit(self) -> int:
        return min(self._window, self._provider.concurrency)

    @property
    def is_answering(self) -> bool:
        return self._last_answers >= 1 and not self.is_timing_out

    @property
    def has_answered(self) -> bool:
        return self._last_address is not None and not self.is_timing_out

    def is_calling(self, flow: Flow) -> bool:
        return flow in self._calls

    def is_under_share(self, flow: Flow) -> bool:
        """Whether a flow whose calls are answered has fewer of them, waiting ones included, than an equal share."""
        share = max(1, self.limit // (len(self._calls) + (flow not in self._calls)))
        return self._calls.get(flow, 0) + self._queue.length_of(flow) < share and flow not in self._timed_out

    def would_time_out(self, timeout: float, flow: Flow) -> bool:
        """Whether a wait for a slot looks too long to begin."""
        if self._in_flight < self.limit or self.is_under_share(flow) or self._cpu.is_saturated():
            return False
        each = max(self._latency, time.monotonic() - self._last_progress)
        return (self._queue.ahead_of(flow) + 1) * each / self.limit > timeout / 2 or each > timeout

    async def acquire(self, timeout: float, flow: Flow) -> bool:
        """True if a slot came in time, and `release` must follow."""
        if self._in_flight < (limit := self.limit):
            if not self._in_flight:
                self._last_progress = time.monotonic()
            self.is_congested = False
        elif not self.is_under_share(flow) or self._in_flight >= min(
            limit + _RESERVE, self._provider.max_concurrency
        ):
            loop = asyncio.get_running_loop()
            slot: asyncio.Future[bool] = loop.create_future()
            self._queue.push(flow, (flow, slot))
            loop.call_later(timeout, self._time_out, flow, slot, timeout, timeout)
            return await slot
        self._take(flow)
        return True

    def release(self, flow: Flow) -> None:
        self._in_flight -= 1
        if self.is_congested:
            self.note_parked()
        if left := self._calls.pop(flow) - 1:
            self._calls[flow] = left
        while self._queue and self._in_flight < self.limit:
            flow, slot = self._queue.pop()
            if not slot.done():
                slot.set_result(True)
                self._take(flow)

    def learn_from(self, call: Call, flow: Flow, address: str) -> None:
        outcome = call.outcome
        if call.timed_out:
            self._window, self.is_timing_out = max(1, self.limit // 2), True
            self._timed_out.add(flow)
            # One parked notification takes its slot, so that a recovery is noticed.
            self._answers += 0.5
            return
        # Where many addresses share a destination, one that is throttled says nothing of its load.
        if outcome.result is Result.THROTTLED and (outcome.account_wide or address == self._last_address):
            self._window = max(1, self.limit // 2)
        self._last_progress, self._last_address, self.is_timing_out = time.monotonic(), address, False
        self._timed_out.discard(flow)
        self._answers += 1
        self._cpu.note_answer()
        self._latency += (call.seconds - self._latency) / 4
        # A limit that is not in use has not been shown to be safe.
        if outcome.result is Result.SENT and self._window < min(
            self._ceiling, 2 * self._in_flight + INITIAL_LIMIT
        ):
            self._window += 1

    def note_parked(self) -> None:
        self._parked_at = time.monotonic()

    def end_period(self) -> int:
        """How many parked notifications to release, going by the answers of the period that ends."""
        self._last_answers, self._answers = self._answers, 0.0
        if self._last_answers:
            return max(0, int(2 * self._last_answers) - len(self._queue))
        # Those released last may have gone no further than another wait, and so brought no answer.
        return (
            self.limit if not self._in_flight and time.monotonic() - self._parked_at < _EXPECT_PARKED else 0
        )

    def is_worth_keeping(self) -> bool:
        """What a limiter has learned is kept for a while; one that has learned little can be made again."""
        keep_for = _KEEP_LEARNED if self.is_timing_out or self.limit > 2 * INITIAL_LIMIT else _KEEP_OTHERS
        return (
            bool(self._in_flight) or time.monotonic() - max(self._last_progress, self._parked_at) < keep_for
        )

    def _take(self, flow: Flow) -> None:
        self._in_flight += 1
        self._calls[flow] = self._calls.get(flow, 0) + 1

    def _time_out(self, flow: Flow, slot: asyncio.Future[bool], timeout: float, waited: float) -> None:
        if slot.done():
            return
        if waited < _SATURATED_TIMEOUT and self._cpu.is_saturated():
            slot.get_loop().call_later(timeout, self._time_out, flow, slot, timeout, waited + timeout)
            return
        self.is_congested = True
        slot.set_result(False)
        self._queue.discard(flow, (flow, slot))
