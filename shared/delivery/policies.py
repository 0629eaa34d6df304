"""A policy looks at a call before it is made, and says send (None), skip (an Outcome) or wait (a Wait).

`Sender` has the order in which they are asked. Waiting spends no try: the row is parked in the outbox.
"""

import time
from collections.abc import Awaitable, Callable
from enum import IntEnum, auto
from typing import NamedTuple

from shared.delivery.call import PlannedCall
from shared.model.notification import ERASED
from shared.model.outcome import Outcome, Result


class WaitCause(IntEnum):
    """A row waits in one place: for the first of these that any of its contacts has met."""

    REQUEUE = auto()  # this process will not go on with it, and any other may at once
    RATE_LIMIT = auto()
    BUSY = auto()  # the destination answers, but has as many calls as Tidings allows it
    PAUSE = auto()  # the destination asked for one
    TIMEOUTS = auto()  # it has as many calls as it is allowed, and its last one timed out


class Wait(NamedTuple):
    cause: WaitCause
    seconds: float | None  # None: until a rate limit releases it
    waits_for: str | None = None

    @property
    def counts_toward_max_wait(self) -> bool:
        """Only a destination's doing does. Tidings' own limits never do."""
        return self.cause in (WaitCause.PAUSE, WaitCause.TIMEOUTS)


REQUEUE = Wait(WaitCause.REQUEUE, 0.0)

Policy = Callable[[PlannedCall], Awaitable[Outcome | Wait | None]]


class Shutdown:
    """Once it has begun, calls in progress finish and all other work is requeued."""

    has_begun = False

    async def requeue(self, _: PlannedCall) -> Wait | None:
        return REQUEUE if self.has_begun else None


async def skip_suppressed(call: PlannedCall) -> Outcome | None:
    """Also tells the provider which copies to leave out."""
    envelope, suppressed, channel = call.envelope, call.claim.suppressed, call.channel
    if envelope.copy == ERASED:
        return Outcome(Result.SUPPRESSED, "the address has been erased")
    if suppressed:
        if channel.address_hash(envelope.copy or envelope.address) in suppressed:
            return Outcome.suppressed()
        copies = channel.copies(envelope.notification)
        envelope.suppressed = [each for each in copies if channel.address_hash(each) in suppressed]
    return None


async def requeue_if_late(call: PlannedCall) -> Wait | None:
    """After a wait or a freeze, the claim may be someone else's, and the notification cancelled or expired."""
    return REQUEUE if time.monotonic() >= min(call.claim.deadline, call.claim.expires_by) else None
