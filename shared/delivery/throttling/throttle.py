"""Decides whether a call may go now or its row must wait in the outbox. Waiting spends no try."""

import asyncio
import random
import time
from contextlib import suppress
from itertools import count

from shared.channels.base import Channel
from shared.delivery.throttling.limiter import AdaptiveLimiter
from shared.delivery.throttling.rates import RateLimits
from shared.delivery.throttling.store import ThrottlingStore
from shared.delivery.waits import Cause, Wait
from shared.lifecycle.records import INLINE_TRY, Claim
from shared.model.errors import StoreUnavailableError

#: How long a call stands in a destination's line. A queued one occupies prefetch, which holds up other traffic.
_QUEUED_PATIENCE = 0.25
_INLINE_PATIENCE = 5.0
#: Only about half a second's worth are called back at a time, and they must outlast the time to the next recall.
_RECALLED_PATIENCE = 1.5

#: A parked row comes back by itself after about this long, by the number of times that it has been claimed.
#: When its destination has room, it is called back much sooner.
_BACKOFFS = (10.0, 30.0, 90.0, 270.0, 600.0)

_MIN_PAUSE = 1.0
_MAX_PAUSE = 3600.0
_REFRESH_INTERVAL = 0.5
_REFRESHES_BETWEEN_TIDYING = 20


def destination_of(channel: Channel, address: str) -> str:
    return f"{channel.name}:{channel.destination(address)}"


def _patience(claim: Claim, destination: str, gate: AdaptiveLimiter | None) -> float | None:
    """How long the call may stand in line, or None if it should not join it."""
    recalled = claim.waited_for == destination and gate is not None and gate.is_answering
    usual = _INLINE_PATIENCE if claim.try_number == INLINE_TRY else _QUEUED_PATIENCE
    patience = _RECALLED_PATIENCE if recalled else usual
    if gate and (recalled or gate.is_congested) and gate.is_hopeless(patience, claim.priority):
        return None
    return patience


class Throttle:
    def __init__(self, store: ThrottlingStore, rates: RateLimits, ceiling: int) -> None:
        self._store = store
        self._rates = rates
        self._ceiling = ceiling
        self._gates: dict[str, AdaptiveLimiter] = {}
        self._serial_numbers = count()
        self._paused_until: dict[str, float] = {}

    async def admit(
        self, claim: Claim, channel: Channel, address: str, destination: str, part: int
    ) -> AdaptiveLimiter | Wait:
        """A gate that has been entered and must be left, or else how to wait."""
        gate = self._gates.get(destination)
        patience = _patience(claim, destination, gate)
        if patience is None or self._pause_left(destination):
            return self._held(claim, destination, gate)
        if clocks := self._rates.clocks(channel, address):
            full = await self._rates.take_turns(clocks, claim.priority, claim.waited_for, resuming=part > 0)
            if full:
                return Wait(Cause.RATE_LIMIT, None, full.name)
        # Made only now: a backlog for a hundred thousand chats must not have a gate for each.
        if (gate := self._gates.get(destination)) is None:
            gate = self._gates[destination] = AdaptiveLimiter(
                min(self._ceiling, channel.max_concurrency), self._serial_numbers
            )
        if not (gate.try_enter() or await gate.wait(patience, claim.priority)):
            return self._held(claim, destination, gate)
        if self._pause_left(destination):
            gate.leave()
            return self._held(claim, destination, gate)
        return gate

    def pause(self, destination: str, seconds: float, max_wait: float) -> Wait:
        """Stops calls to a destination: from this process at once, from the others within half a second."""
        seconds = min(max(_MIN_PAUSE, seconds), _MAX_PAUSE, max_wait)
        if seconds > self._pause_left(destination):
            self._paused_until[destination] = time.monotonic() + seconds
            # If this is lost, the others learn of the pause from the destination itself.
            self._store.pause((destination, seconds)).add_done_callback(asyncio.Future.exception)
        return Wait(Cause.PAUSE, self._pause_left(destination), destination)

    async def recall(self, any_parked: bool) -> bool:
        """Makes parked rows due as their destinations and rate limits gain room. True if there was any room."""
        # Taken even if nothing is parked, so that room does not pile up.
        places = {
            destination: room
            for destination, gate in self._gates.items()
            if (room := gate.take_room()) and not self._pause_left(destination)
        }
        if not any_parked:
            return False
        if places := places | await self._rates.release():
            await self._store.recall(places)
        return bool(places)

    async def run(self) -> None:
        """Learns of other processes' pauses, and forgets destinations that are no longer in use."""
        while True:
            for _ in range(_REFRESHES_BETWEEN_TIDYING):
                with suppress(StoreUnavailableError):
                    for destination, seconds in (await self._store.pauses()).items():
                        if seconds > self._pause_left(destination) + _REFRESH_INTERVAL:
                            self._paused_until[destination] = time.monotonic() + seconds
                await asyncio.sleep(_REFRESH_INTERVAL)
            now = time.monotonic()
            self._paused_until = {name: until for name, until in self._paused_until.items() if until > now}
            self._gates = {name: gate for name, gate in self._gates.items() if gate.is_worth_keeping()}
            with suppress(StoreUnavailableError):
                await self._store.forget_the_past()

    def _pause_left(self, destination: str) -> float:
        until = self._paused_until.get(destination)
        return max(0.0, until - time.monotonic()) if until else 0.0

    def _held(self, claim: Claim, destination: str, gate: AdaptiveLimiter | None) -> Wait:
        pause = self._pause_left(destination)
        cause = Cause.PAUSE if pause else Cause.TIMEOUTS if gate and gate.is_timing_out else Cause.BUSY
        if claim.try_number == INLINE_TRY:
            return Wait(cause, pause, destination)
        backoff = _BACKOFFS[min(claim.number, len(_BACKOFFS)) - 1] * random.uniform(0.5, 1.5)
        return Wait(cause, pause + backoff, destination)
