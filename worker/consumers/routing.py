"""Where a dead-lettered message goes next. Decided from its headers alone."""

from collections.abc import Sequence
from typing import NamedTuple

from shared.lifecycle.states import DeadReason


class Retry(NamedTuple):
    number: int  # of the retry queue, and also the message's new count
    delay: float


class Bury(NamedTuple):
    reason: DeadReason
    error: str | None = None


class AskTheRow:
    """The broker charges a crash to every prefetched message; only the row knows whose it was.

    A handler that raised before its claim gets here too. Nothing was sent, so the row waits for the cure.
    """


def route(
    retry_count: int | None, death_reason: str | None, delays: Sequence[float], *, has_row: bool
) -> Retry | Bury | AskTheRow:
    if retry_count is None:
        return Bury(DeadReason.ROUTING_ERROR, "x-retry-count is not a whole number from 0 up")
    if death_reason == "expired":
        return Bury(DeadReason.QUEUE_TTL, "it waited in its queue for longer than TIDINGS_MESSAGE_TTL")
    if death_reason == "delivery_limit":
        if has_row:
            return AskTheRow()
        return Bury(
            DeadReason.DELIVERY_LIMIT, "it was returned more often than TIDINGS_DELIVERY_LIMIT allows"
        )
    if retry_count >= len(delays):
        return Bury(DeadReason.RETRIES_EXHAUSTED)
    return Retry(retry_count + 1, delays[retry_count])
