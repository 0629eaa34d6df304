"""Bounds the sockets and the memory that one process's calls hold, so that no client or flow can take them all.

The limits are dynamic thresholds, as in a switch's shared buffer: each may hold a multiple of what is still free.
A lone flow gets two thirds, a lone client four fifths, and equals end up with equal shares.
"""

from collections import Counter
from dataclasses import dataclass

from shared.delivery.call import PlannedCall
from shared.delivery.policies import Wait, WaitCause, backoff
from shared.lifecycle.flow import Flow
from shared.lifecycle.records import Claim

CAPACITY = "capacity"

#: Of notifications. While it is being sent, each is in memory about three times.
_MAX_BYTES = 30 * 1024 * 1024
_FLOW_MULTIPLE = 2
_CLIENT_MULTIPLE = 4
_MAX_RELEASE = 1000


@dataclass(slots=True)
class Rendering:
    """Takes the room that its call will need, so that nothing is rendered only to be parked."""

    claim: Claim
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

    async def reserve(self, call: PlannedCall | Rendering) -> Wait | None:
        """`release` must follow, whatever it says."""
        claim, held = call.claim, self._held
        units = min(
            1 + (claim.size + claim.notification.attachment_bytes) // self._unit_bytes, self._max_units
        )
        free, by_flow = self._free - units, held[claim.flow]
        # A flow whose other destinations hang may still call those that answer.
        is_flow_over = by_flow and not call.is_answering and by_flow + units > _FLOW_MULTIPLE * free
        if is_flow_over or held[claim.client] + units > _CLIENT_MULTIPLE * free:
            return Wait(WaitCause.BUSY, backoff(claim), CAPACITY)
        call.units = units
        self._free -= call.units
        held[claim.flow] += call.units
        held[claim.client] += call.units
        self._calls[claim.flow] += 1
        return None

    def release(self, call: PlannedCall | Rendering, *, was_made: bool) -> None:
        if call.units:
            flow = call.claim.flow
            self._free += call.units
            self._held[flow] -= call.units
            self._held[flow.client] -= call.units
            self._calls[flow] -= 1
            self._finished[flow] += was_made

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
        return min(max(0, fitting) + 2 * self._finished[flow], _MAX_RELEASE)

    def end_period(self) -> None:
        self._finished.clear()
        self._held, self._calls = +self._held, +self._calls
