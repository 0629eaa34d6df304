"""Bounds the sockets and the memory that one process's calls hold, so that no client or flow can take them all.

The limits are dynamic thresholds, as in a switch's shared buffer: each may hold a multiple of what is still free.
A lone flow gets two thirds, a lone client four fifths, and equals end up with equal shares.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass
from functools import partial

from shared.delivery.call import PlannedCall
from shared.delivery.policies import Wait, WaitCause, backoff
from shared.delivery.throttling.line import REVIEW_SECONDS, Line
from shared.lifecycle.flow import Flow
from shared.lifecycle.records import INLINE_TRY, Claim

CAPACITY = "capacity"

#: Of notifications. While it is being sent, each is in memory about three times.
_MAX_BYTES = 30 * 1024 * 1024
_FLOW_MULTIPLE = 2
_CLIENT_MULTIPLE = 4
_MAX_RELEASE = 1000
#: One that waits in a line is not counted, so it may hold no more than this.
_MAX_WAITING_BYTES = 4 * 1024


@dataclass(slots=True)
class Rendering:
    """Takes the room that its call will need, so that nothing is rendered only to be parked."""

    claim: Claim
    size: int  # about the bytes that it will add to the claim's
    is_answering: bool = False
    units: int = 0


class Capacity:
    """A call takes one unit, or more if it is large."""

    def __init__(self, units: int) -> None:
        self._units = self._free = units
        self._unit_bytes = _MAX_BYTES // units
        # So that the largest still fits beside a flow that holds all that it may.
        self._max_units = max(1, units // 4)
        self._held: Counter[str] = Counter()  # by client and by flow
        self._calls: Counter[Flow] = Counter()
        self._finished: Counter[Flow] = Counter()  # in this period
        self._lines: dict[Flow, Line] = {}

    async def reserve(self, call: PlannedCall | Rendering) -> Wait | None:
        """`release` must follow, whatever it says."""
        claim = call.claim
        size = claim.size + claim.notification.attachment_bytes
        if isinstance(call, Rendering):
            units = self._units_for(size + call.size)
            may_queue = units > 1 and _may_queue(claim)
        else:
            units, may_queue = self._units_for(size), False
        line = self._lines.get(claim.flow)
        if not (may_queue and line) and self._take(call, units):
            return None
        take = partial(self._take, call, units)
        if may_queue:
            await self._line_of(claim.flow).wait(take, at_front=False)
        elif line and claim.has_had_room:
            # The line takes whatever is released, also between two steps of one that has had its turn.
            await line.wait(take, at_front=True)
        return None if call.units else Wait(WaitCause.BUSY, backoff(claim), CAPACITY)

    def release(self, call: PlannedCall | Rendering, *, was_made: bool) -> None:
        if call.units:
            flow = call.claim.flow
            self._free += call.units
            self._held[flow] -= call.units
            self._held[flow.client] -= call.units
            self._calls[flow] -= 1
            self._finished[flow] += was_made
            if self._lines:
                self._serve_lines(is_call_of_other=was_made and flow not in self._lines)

    def empty_lines(self) -> None:
        """For a process that is stopping, which would render them only to requeue them."""
        for line in self._lines.values():
            line.shorten(0)

    def is_scarce_for(self, flow: Flow) -> bool:
        return 3 * self._held[flow] > self._units

    def releasable(self, flow: Flow) -> int:
        """How many of a flow's parked rows may come out now: what would fit, and what a period gets through."""
        room = min(
            (_FLOW_MULTIPLE * self._free - self._held[flow]) // (_FLOW_MULTIPLE + 1),
            (_CLIENT_MULTIPLE * self._free - self._held[flow.client]) // (_CLIENT_MULTIPLE + 1),
        )
        # With no call in progress their size is unknown, so a few go first.
        fitting = room * self._calls[flow] // self._held[flow] if self._held[flow] else min(room, 8)
        places = self._lines[flow].free_places if flow in self._lines else _MAX_RELEASE
        return int(min(max(0, fitting) + min(2 * self._finished[flow], places), _MAX_RELEASE))

    def end_period(self) -> None:
        self._finished.clear()
        self._held, self._calls = +self._held, +self._calls

    def _units_for(self, size: int) -> int:
        return min(1 + size // self._unit_bytes, self._max_units)

    def _take(self, call: PlannedCall | Rendering, units: int) -> bool:
        claim, held = call.claim, self._held
        free, by_flow = self._free - units, held[claim.flow]
        # A flow whose other destinations hang may still call those that answer.
        is_flow_over = by_flow and not call.is_answering and by_flow + units > _FLOW_MULTIPLE * free
        if is_flow_over or held[claim.client] + units > _CLIENT_MULTIPLE * free:
            return False
        call.units, claim.has_had_room = units, True
        self._free = free
        held[claim.flow] += units
        held[claim.client] += units
        self._calls[claim.flow] += 1
        return True

    def _line_of(self, flow: Flow) -> Line:
        if flow not in self._lines:
            self._lines[flow] = Line()
            asyncio.get_running_loop().call_later(REVIEW_SECONDS, self._review, flow)
        return self._lines[flow]

    def _review(self, flow: Flow) -> None:
        if self._held[flow] or self._lines[flow]:
            self._lines[flow].review()
            asyncio.get_running_loop().call_later(REVIEW_SECONDS, self._review, flow)
        else:
            del self._lines[flow]

    def _serve_lines(self, *, is_call_of_other: bool) -> None:
        """The flow that holds least goes first."""
        for flow in sorted(self._lines, key=self._held.__getitem__):
            line = self._lines[flow]
            line.calls_of_others += is_call_of_other
            while line.serve_first():
                pass


def _may_queue(claim: Claim) -> bool:
    """Sensitive content is not in the claim's size."""
    is_light = claim.size <= _MAX_WAITING_BYTES and not claim.notification.sensitive
    return is_light and claim.try_number != INLINE_TRY
