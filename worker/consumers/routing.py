"""Where a dead-lettered message goes next. Pure functions, of its headers and of its row's expiry."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from shared.lifecycle.retries import Deadline
from shared.model.messages import DeadReason

#: The gaps between the retries of a notification that is short of time. The last one repeats.
QUICK_RETRY_DELAYS = (5.0, 15.0, 60.0)


class Retry(NamedTuple):
    number: int  # of the retry queue, and also the message's new count
    delay: float


class Dead(NamedTuple):
    reason: DeadReason
    error: str | None = None


class Postpone:
    """The broker counts a crash against every prefetched message, so the row's own count decides.

    A handler that raised before its claim gets here too. Nothing was sent, so the row waits for the fix.
    """


def route(
    retry_count: int | None, death_reason: str | None, delays: Sequence[float], *, has_row: bool
) -> Retry | Dead | Postpone:
    if retry_count is None:
        return Dead(DeadReason.ROUTING_ERROR, "x-retry-count is not a whole number from 0 up")
    if death_reason == "expired":
        return Dead(DeadReason.QUEUE_TTL, "it waited in its queue for longer than TIDINGS_MESSAGE_TTL")
    if death_reason == "delivery_limit":
        if has_row:
            return Postpone()
        return Dead(
            DeadReason.DELIVERY_LIMIT, "it was returned more often than TIDINGS_DELIVERY_LIMIT allows"
        )
    if retry_count >= len(delays):
        return Dead(DeadReason.RETRIES_EXHAUSTED)
    return Retry(retry_count + 1, delays[retry_count])


def quick_delay(delay: float | None, deadline: Deadline | None) -> float | None:
    """A notification that would expire before its retry is retried sooner, and so from then on until it expires.

    `delay` is the usual one, or None past the last retry queue.
    """
    if deadline is None or not (
        deadline.quick_retries or (delay is not None and deadline.expires_in < delay)
    ):
        return None
    return min(
        delay or math.inf, QUICK_RETRY_DELAYS[min(deadline.quick_retries, len(QUICK_RETRY_DELAYS) - 1)]
    )
