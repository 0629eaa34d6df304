"""The state in which the end of a try leaves its row."""

from collections.abc import Sequence

from shared.delivery.pacing import Wait
from shared.delivery.strategy import Decision
from shared.model.keys import new_key
from shared.model.outcome import Result
from shared.model.progress import Progress
from shared.model.status import DeadReason, Status
from shared.model.work import INLINE_TRY, Claim, Phase, Settlement
from shared.store.outbox import PUBLISH_GRACE


def conclude(
    claim: Claim,
    decision: Decision,
    progress: Sequence[Progress],
    waits: Sequence[Wait],
    *,
    caller_hears: bool,
) -> Settlement:
    queued_try = max(claim.try_number, 0)
    base = Settlement(claim.key, claim.version, Status.SENT, Phase.DONE, queued_try)
    if decision is Decision.SENT:
        return base
    if failures := [contact.failure for contact in progress if contact.failure]:
        latest = max(failures, key=lambda attempt: (attempt.outcome != Result.SUPPRESSED, attempt.at))
        base = base._replace(channel=latest.channel, error=latest.detail)
    if decision is Decision.SUPPRESSED:
        return base._replace(status=Status.SUPPRESSED)
    if decision is Decision.UNFINISHED:
        wait = min(waits, key=_urgency)
        return base._replace(
            status=claim.status,
            phase=Phase.PARKED,
            crashes=claim.crashes,
            due_in=wait.seconds,
            waits_for=wait.waits_for,
            held_seconds=claim.held_seconds,
            held_by_destination=wait.by_destination,
        )
    if decision is Decision.FAILED:
        failed = base._replace(status=Status.FAILED)
        return (
            failed if caller_hears else failed._replace(dead_reason=DeadReason.PERMANENT, letter_id=new_key())
        )
    if claim.try_number == INLINE_TRY:
        return base._replace(status=Status.QUEUED, phase=Phase.READY, due_in=PUBLISH_GRACE)
    # No mark: the copy in hand goes on to the router.
    return base._replace(status=Status.RETRYING, phase=Phase.READY, try_number=queued_try + 1)


def counted_out(claim: Claim) -> Settlement:
    return Settlement(
        claim.key,
        claim.version,
        Status.FAILED,
        Phase.DONE,
        claim.try_number,
        error=f"{claim.crashes} processes in a row died or froze while sending it",
        dead_reason=DeadReason.DELIVERY_LIMIT,
        letter_id=new_key(),
    )


def _urgency(wait: Wait) -> tuple[bool, float]:
    """A row waits in one place. A rate limit's line comes before a destination, which may hold it for long."""
    return wait.by_destination, wait.seconds or 0.0
