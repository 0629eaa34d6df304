"""A policy looks at a call before it is made, and says send (None), skip (an Outcome) or wait (a Wait).

`Sender` has the order in which they are asked. Waiting spends no try: the row is parked in the outbox.
"""

import random
import time
from collections.abc import Awaitable, Callable
from enum import IntEnum, auto
from typing import NamedTuple

from shared.delivery.call import PlannedCall
from shared.lifecycle.records import INLINE_TRY, Claim
from shared.model.errors import NotRenderedError, StoreFaultError, StoreUnavailableError
from shared.model.notification import ERASED
from shared.model.outcome import Outcome, Result


class WaitCause(IntEnum):
    """A row waits in one place: of those that may end soonest, the first of these that its contacts have met."""

    REQUEUE = auto()  # this process will not go on with it, and any other may at once
    BROADCAST = auto()  # its broadcast is paused
    RATE_LIMIT = auto()
    BUSY = auto()  # the destination or this process has as many calls as Tidings allows it
    PAUSE = auto()  # the destination asked for one
    OUTAGE = auto()  # the account is at fault or down, and its circuit is open
    TIMEOUTS = auto()  # the destination has as many calls as it is allowed, and its last one timed out
    QUIET_HOURS = auto()
    NEXT_STEP = auto()  # of an escalation


class Wait(NamedTuple):
    cause: WaitCause
    seconds: float | None  # None: until a rate limit releases it
    waits_for: str | None = None
    at_least: float = 0.0  # the seconds in which nothing can release it

    @property
    def counts_toward_max_wait(self) -> bool:
        """Only a destination's doing does. Tidings' own limits never do."""
        return self.cause in (WaitCause.PAUSE, WaitCause.OUTAGE, WaitCause.TIMEOUTS)

    @property
    def skips_to_next_contact(self) -> bool:
        """Its contact keeps its place, but is not waited for while there are others to try."""
        return self.cause in (WaitCause.OUTAGE, WaitCause.TIMEOUTS)


REQUEUE = Wait(WaitCause.REQUEUE, 0.0)

#: By the number of times that the row has been claimed.
_BACKOFFS = (10.0, 30.0, 90.0, 270.0, 600.0)

Policy = Callable[[PlannedCall], Awaitable[Outcome | Wait | None]]


def backoff(claim: Claim) -> float:
    """When a parked row comes back if nothing releases it first. An inline one goes to a worker at once."""
    if claim.try_number == INLINE_TRY:
        return 0.0
    return _BACKOFFS[min(claim.number, len(_BACKOFFS)) - 1] * random.uniform(0.5, 1.5)


def wait_after(error: StoreUnavailableError) -> Wait:
    """Unlike an outage, a fault would meet the next worker too, and at once."""
    return (
        REQUEUE._replace(seconds=15.0) if isinstance(error, StoreFaultError | NotRenderedError) else REQUEUE
    )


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
        if (hashed := channel.address_hash(envelope.copy or envelope.address)) in suppressed:
            if call.claim.notification.to and f"{hashed}/" not in suppressed:
                return Outcome(Result.SUPPRESSED, "the contact has opted out of this category")
            return Outcome.suppressed()
        copies = channel.copies(envelope.notification)
        envelope.suppressed = [each for each in copies if channel.address_hash(each) in suppressed]
    return None


async def requeue_if_late(call: PlannedCall) -> Wait | None:
    """After a wait or a freeze, the claim may be someone else's, and the notification cancelled or expired."""
    return REQUEUE if time.monotonic() >= min(call.claim.deadline, call.claim.expires_by) else None
