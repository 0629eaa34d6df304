"""Each destination's limiter, and how long a call waits for one of its slots before it is parked."""

import asyncio
from collections.abc import Iterable

from shared.delivery.call import PlannedCall
from shared.delivery.policies import Wait, WaitCause, backoff
from shared.delivery.throttling.capacity import Capacity
from shared.delivery.throttling.limiter import AdaptiveLimiter
from shared.delivery.throttling.saturation import AnswerCount
from shared.lifecycle.records import INLINE_TRY

#: A queued call occupies prefetch while it waits, which holds up other traffic.
_QUEUED_TIMEOUT = 0.25
#: For an inline call, and for a flow under its share, which gets the next slots.
_LONG_TIMEOUT = 5.0
#: Only about half a second's worth are released at a time, and they must outlast the time to the next release.
_RELEASED_TIMEOUT = 1.5
_CLEANUP_INTERVAL = 10.0


class Destinations:
    def __init__(self, capacity: Capacity, ceiling: int) -> None:
        self._capacity = capacity
        self._ceiling = ceiling
        self._limiters: dict[str, AdaptiveLimiter] = {}
        self._all_answers = AnswerCount()

    async def wait_if_congested(self, call: PlannedCall) -> Wait | None:
        """Before a rate limit is spent on a call that would then get no slot."""
        if (limiter := self._limiters.get(call.destination)) is None:
            return None
        flow, call.is_answering = call.claim.flow, limiter.is_answering
        # Destinations that may all be hanging get one call each, so that there is room to try the others.
        is_unproven = (
            not limiter.has_answered and limiter.is_calling(flow) and self._capacity.is_scarce_for(flow)
        )
        is_congested = (limiter.is_congested or _was_released(call, limiter)) and limiter.would_time_out(
            slot_timeout(call, limiter), flow
        )
        return wait_for_slot(call, limiter) if is_unproven or is_congested else None

    def limiter(self, call: PlannedCall) -> AdaptiveLimiter:
        """Made as late as this, so that a backlog for a hundred thousand chats does not have one for each."""
        if (limiter := self._limiters.get(call.destination)) is None:
            limiter = AdaptiveLimiter(call.provider, self._ceiling, self._all_answers)
            self._limiters[call.destination] = limiter
        return limiter

    def end_period(self) -> dict[str, int]:
        """How many of the rows parked behind each destination may come out now."""
        return {name: room for name, limiter in self._limiters.items() if (room := limiter.end_period())}

    def note_parked(self, names: Iterable[str]) -> None:
        for name in self._limiters.keys() & names:
            self._limiters[name].note_parked()

    async def run(self) -> None:
        """Forgets destinations that are no longer in use."""
        while True:
            await asyncio.sleep(_CLEANUP_INTERVAL)
            self._limiters = {name: each for name, each in self._limiters.items() if each.is_worth_keeping()}


def slot_timeout(call: PlannedCall, limiter: AdaptiveLimiter) -> float:
    if call.claim.try_number == INLINE_TRY or limiter.is_under_share(call.claim.flow):
        return _LONG_TIMEOUT
    return _RELEASED_TIMEOUT if _was_released(call, limiter) else _QUEUED_TIMEOUT


def wait_for_slot(call: PlannedCall, limiter: AdaptiveLimiter) -> Wait:
    limiter.note_parked()
    cause = WaitCause.TIMEOUTS if limiter.is_timing_out else WaitCause.BUSY
    return Wait(cause, backoff(call.claim), call.destination)


def _was_released(call: PlannedCall, limiter: AdaptiveLimiter) -> bool:
    return call.claim.waited_for == call.destination and limiter.is_answering
