"""Each destination's pause and limiter, and the release of the rows that are parked behind them."""

import asyncio
import random
import time
from contextlib import suppress

from shared.delivery.call import PlannedCall
from shared.delivery.policies import Wait, WaitCause
from shared.delivery.throttling.limiter import AdaptiveLimiter
from shared.delivery.throttling.saturation import AnswerCount
from shared.delivery.throttling.store import ThrottlingStore
from shared.lifecycle.records import INLINE_TRY
from shared.model.errors import StoreUnavailableError

#: How long a call waits for a slot. A queued one occupies prefetch, which holds up other traffic.
_QUEUED_TIMEOUT = 0.25
_INLINE_TIMEOUT = 5.0
#: Only about half a second's worth are released at a time, and they must outlast the time to the next release.
_RELEASED_TIMEOUT = 1.5

#: A parked row comes back by itself after about this long, by the number of times that it has been claimed.
#: When its destination has room, it is released much sooner.
_BACKOFFS = (10.0, 30.0, 90.0, 270.0, 600.0)

_MIN_PAUSE = 1.0
_MAX_PAUSE = 3600.0
_REFRESH_INTERVAL = 0.5
_REFRESHES_BETWEEN_CLEANUPS = 20


class Throttle:
    def __init__(self, store: ThrottlingStore, ceiling: int) -> None:
        self._store = store
        self._ceiling = ceiling
        self._limiters: dict[str, AdaptiveLimiter] = {}
        self._all_answers = AnswerCount()
        self._paused_until: dict[str, float] = {}

    async def wait_if_paused(self, call: PlannedCall) -> Wait | None:
        return self.wait_for_destination(call) if self._pause_left(call.destination) else None

    async def wait_if_paused_or_congested(self, call: PlannedCall) -> Wait | None:
        """Before a rate limit is spent on a call that would then get no slot."""
        limiter = self._limiters.get(call.destination)
        is_congested = (
            limiter is not None
            and (limiter.is_congested or _was_released(call, limiter))
            and limiter.would_time_out(self.slot_timeout(call, limiter), call.claim.priority)
        )
        return self.wait_for_destination(call) if is_congested or self._pause_left(call.destination) else None

    def limiter(self, call: PlannedCall) -> AdaptiveLimiter:
        """Made as late as this, so that a backlog for a hundred thousand chats does not have one for each."""
        if (limiter := self._limiters.get(call.destination)) is None:
            ceiling = min(self._ceiling, call.provider.max_concurrency)
            limiter = self._limiters[call.destination] = AdaptiveLimiter(ceiling, self._all_answers)
        return limiter

    def slot_timeout(self, call: PlannedCall, limiter: AdaptiveLimiter) -> float:
        if _was_released(call, limiter):
            return _RELEASED_TIMEOUT
        return _INLINE_TIMEOUT if call.claim.try_number == INLINE_TRY else _QUEUED_TIMEOUT

    def wait_for_destination(self, call: PlannedCall) -> Wait:
        pause, limiter = self._pause_left(call.destination), self._limiters.get(call.destination)
        is_timing_out = limiter is not None and limiter.is_timing_out
        cause = WaitCause.PAUSE if pause else WaitCause.TIMEOUTS if is_timing_out else WaitCause.BUSY
        if call.claim.try_number == INLINE_TRY:
            return Wait(cause, pause, call.destination)
        backoff = _BACKOFFS[min(call.claim.number, len(_BACKOFFS)) - 1] * random.uniform(0.5, 1.5)
        return Wait(cause, pause + backoff, call.destination)

    def pause(self, destination: str, seconds: float, max_wait: float) -> Wait:
        """Stops calls to a destination: from this process at once, from the others within half a second."""
        seconds = min(max(_MIN_PAUSE, seconds), _MAX_PAUSE, max_wait)
        if seconds > self._pause_left(destination):
            self._paused_until[destination] = time.monotonic() + seconds
            # If this is lost, the others learn of the pause from the destination itself.
            self._store.pause((destination, seconds)).add_done_callback(asyncio.Future.exception)
        return Wait(WaitCause.PAUSE, self._pause_left(destination), destination)

    def end_period(self) -> dict[str, int]:
        """How many of the rows parked behind each destination may come out now."""
        return {
            destination: room
            for destination, limiter in self._limiters.items()
            if (room := limiter.end_period()) and not self._pause_left(destination)
        }

    async def run(self) -> None:
        """Learns of other processes' pauses, and forgets destinations that are no longer in use."""
        while True:
            for _ in range(_REFRESHES_BETWEEN_CLEANUPS):
                with suppress(StoreUnavailableError):
                    for destination, seconds in (await self._store.pauses()).items():
                        if seconds > self._pause_left(destination) + _REFRESH_INTERVAL:
                            self._paused_until[destination] = time.monotonic() + seconds
                await asyncio.sleep(_REFRESH_INTERVAL)
            now = time.monotonic()
            self._paused_until = {name: until for name, until in self._paused_until.items() if until > now}
            self._limiters = {name: each for name, each in self._limiters.items() if each.is_worth_keeping()}
            with suppress(StoreUnavailableError):
                await self._store.delete_expired()

    def _pause_left(self, destination: str) -> float:
        until = self._paused_until.get(destination)
        return max(0.0, until - time.monotonic()) if until else 0.0


def _was_released(call: PlannedCall, limiter: AdaptiveLimiter) -> bool:
    return call.claim.waited_for == call.destination and limiter.is_answering
