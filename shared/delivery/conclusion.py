"""The state in which the end of a try leaves its row."""

import random
from collections.abc import Callable, Container, Sequence

from shared.delivery.strategy import Decision
from shared.delivery.waits import Wait
from shared.lifecycle.outbox import PUBLISH_GRACE
from shared.lifecycle.progress import Progress, Reach
from shared.lifecycle.records import INLINE_TRY, Claim, Phase, Transition
from shared.lifecycle.states import DeadReason, Status
from shared.model.keys import new_key
from shared.model.notification import Contact
from shared.model.outcome import Result

_ROUTING_GRACE = 2 * PUBLISH_GRACE
#: In seconds. During a rolling upgrade, the next worker to get the row may be able to read it.
_WAIT_FOR_NEWER_WORKER = (2.0, 6.0)


def conclude(
    claim: Claim,
    decision: Decision,
    progress: Sequence[Progress],
    waits: Sequence[Wait],
    receiver_of: Callable[[Contact], str | None],
) -> Transition:
    queued_try = max(claim.try_number, 0)
    base = Transition(claim.key, claim.version, Status.SENT, Phase.DONE, queued_try)
    if decision is Decision.SENT:
        return base
    copies = (
        [] if decision is Decision.FAILED else [copy for each in progress for copy in each.copies.values()]
    )
    if failures := [
        each.failure for each in (*progress, *copies) if each.failure and each.reach is not Reach.SENT
    ]:
        latest = max(failures, key=lambda attempt: (attempt.outcome != Result.SUPPRESSED, attempt.at))
        base = base._replace(
            channel=latest.channel,
            destination=receiver_of(claim.notification.contacts[latest.contact]),
            error=latest.detail,
        )
    if decision is Decision.SUPPRESSED:
        return base._replace(status=Status.SUPPRESSED)
    if decision is Decision.UNFINISHED:
        wait = min(waits, key=lambda each: (each.cause, each.seconds or 0.0))
        return base._replace(
            status=claim.status,
            phase=Phase.PARKED,
            crashes=claim.crashes,
            due_in=wait.seconds,
            waits_for=wait.waits_for,
            held_seconds=claim.held_seconds,
            held_by_destination=wait.is_destinations_doing,
        )
    if decision is Decision.FAILED:
        is_exhausted = any(failure.may_have_arrived for failure in failures)
        reason = DeadReason.RETRIES_EXHAUSTED if is_exhausted else DeadReason.PERMANENT
        return base._replace(status=Status.FAILED, dead_reason=reason, letter_id=new_key())
    if claim.try_number == INLINE_TRY:
        return base._replace(status=Status.QUEUED, phase=Phase.READY, due_in=PUBLISH_GRACE)
    # The copy in hand goes on to the router, which replaces this mark. But if its connection was lost during
    # the send, its redelivery has met our claim and been acked, and the mark is all that is left.
    return base._replace(
        status=Status.RETRYING, phase=Phase.READY, try_number=queued_try + 1, due_in=_ROUTING_GRACE
    )


def unsendable(claim: Claim, delivery_limit: int, channels: Container[str]) -> Transition | None:
    """The end of a claim that must make no call."""
    if claim.is_newer or not all(contact.type in channels for contact in claim.notification.contacts):
        return Transition(
            claim.key,
            claim.version,
            claim.status,
            Phase.PARKED,
            claim.try_number,
            due_in=random.uniform(*_WAIT_FOR_NEWER_WORKER),
            waits_for="newer-version",
        )
    if not claim.notification.contacts:
        reason, error = DeadReason.INVALID, "the stored notification is damaged"
    elif claim.crashes > delivery_limit:
        reason, error = (
            DeadReason.DELIVERY_LIMIT,
            f"{claim.crashes} processes in a row died or froze while sending it",
        )
    else:
        return None
    failed = Transition(claim.key, claim.version, Status.FAILED, Phase.DONE, claim.try_number)
    return failed._replace(error=error, dead_reason=reason, letter_id=new_key())
