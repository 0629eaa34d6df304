"""How many calls one destination gets at a time: more with each success, half as many after a timeout."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from itertools import count

from shared.delivery.throttling.saturation import CpuSaturation
from shared.lifecycle.records import Priority

INITIAL_LIMIT = 8
_KEEP_LEARNED = 600.0
_KEEP_OTHERS = 30.0
#: How long a call may stay in a line that this process, and not the destination, is holding up.
_STRAINED_PATIENCE = 3.0


class AdaptiveLimiter:
    def __init__(self, ceiling: int, serial_numbers: Iterator[int] | None = None) -> None:
        """The gates of one process share their `serial_numbers`."""
        self.limit = min(INITIAL_LIMIT, ceiling)
        self.in_flight = 0
        self.last_progress = time.monotonic()
        self._ceiling = ceiling
        self._lines: list[deque[asyncio.Future[bool]]] = [deque() for _ in Priority]
        self._strain = CpuSaturation(serial_numbers or count())
        self._answers = 0.0
        self._latency = 0.0
        #: Someone has waited in vain, and the line has not cleared since.
        self.is_congested = False
        self.is_timing_out = False
        #: It has answered between the last two calls of `take_room`.
        self.is_answering = False

    def is_hopeless(self, patience: float, priority: int) -> bool:
        """Whether the wait looks too long to begin."""
        if self.in_flight < self.limit or self._strain.is_ours():
            return False
        each = max(self._latency, time.monotonic() - self.last_progress)
        ahead = sum(map(len, self._lines[: priority + 1]))
        return (ahead + 1) * each / self.limit > patience / 2 or each > patience

    def try_enter(self) -> bool:
        if self.in_flight >= self.limit:
            return False
        if not self.in_flight:
            self.last_progress = time.monotonic()
        self.in_flight += 1
        self.is_congested = False
        return True

    async def wait(self, patience: float, priority: int) -> bool:
        """Joins the line of its priority. True if a place came in time, and `leave` must follow."""
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[bool] = loop.create_future()
        self._lines[priority].append(turn)
        loop.call_later(patience, self._give_up, turn, priority, patience, patience)
        return await turn

    def leave(self) -> None:
        self.in_flight -= 1
        for line in self._lines:
            while line and self.in_flight < self.limit:
                if not (turn := line.popleft()).done():
                    turn.set_result(True)
                    self.in_flight += 1

    def answered(self, seconds: float, *, success: bool) -> None:
        self.last_progress = time.monotonic()
        self.is_timing_out = False
        self._answers += 1
        self._strain.note_answer()
        self._latency += (seconds - self._latency) / 4
        # A limit that is not in use has not been shown to be safe.
        if success and self.limit < min(self._ceiling, 2 * self.in_flight + INITIAL_LIMIT):
            self.limit += 1

    def overloaded(self) -> None:
        self.limit = max(1, self.limit // 2)

    def timed_out(self) -> None:
        self.overloaded()
        self.is_timing_out = True
        # One parked notification takes its place, so that a recovery is noticed.
        self._answers += 0.5

    def is_worth_keeping(self) -> bool:
        """What a gate has learned is kept for a while; one that has learned little can be made again."""
        learned = self.is_timing_out or self.limit > 2 * INITIAL_LIMIT
        return bool(self.in_flight) or time.monotonic() - self.last_progress < (
            _KEEP_LEARNED if learned else _KEEP_OTHERS
        )

    def take_room(self) -> int:
        """How many parked notifications to call back, going by the answers since the last time."""
        self.is_answering = self._answers >= 1 and not self.is_timing_out
        if not self._answers:
            return 0
        answers, self._answers = self._answers, 0.0
        return max(0, int(2 * answers) - sum(map(len, self._lines)))

    def _give_up(self, turn: asyncio.Future[bool], priority: int, patience: float, waited: float) -> None:
        if turn.done():
            return
        if waited < _STRAINED_PATIENCE and self._strain.is_ours():
            turn.get_loop().call_later(patience, self._give_up, turn, priority, patience, waited + patience)
            return
        self.is_congested = True
        turn.set_result(False)
        line = self._lines[priority]
        while line and line[0].done():
            line.popleft()
