"""The transition with which a claim ends."""

import random
import time
from collections.abc import Container, Mapping

from shared.channels.base import Channel
from shared.delivery.policies import WaitCause
from shared.delivery.recorder import Try
from shared.lifecycle.outbox import PUBLISH_GRACE
from shared.lifecycle.records import INLINE_TRY, Claim, Transition
from shared.lifecycle.states import Phase, Status
from shared.model.messages import DeadReason
from shared.model.notification import Strategy
from shared.model.outcome import Result

_ROUTING_GRACE = 2 * PUBLISH_GRACE
#: In seconds. During a rolling upgrade, the next worker to get the row may be able to read it.
_WAIT_FOR_NEWER_WORKER = (2.0, 6.0)


def conclude(current: Try, decision: Status, channels: Mapping[str, Channel]) -> Transition:
    claim = current.claim
    queued_try = max(claim.try_number, 0)
    ended = Transition(claim.key, claim.version, decision, Phase.DONE, queued_try)
    if decision is Status.SENT:
        return ended._replace(error=current.cause) if current.cause else ended
    copies = (
        []
        if decision is Status.FAILED
        else [copy for each in current.progress for copy in each.copies.values()]
    )
    failures = [
        each.failure
        for each in (*current.progress, *copies)
        if each.failure and each.status is not Status.SENT
    ]
    if failures:
        latest = max(failures, key=lambda attempt: (attempt.outcome != Result.SUPPRESSED, attempt.at))
        receiver = channels[latest.channel].receiver(claim.notification.contacts[latest.contact].value)
        ended = ended._replace(channel=latest.channel, destination=receiver, error=latest.detail)
    if current.cause:
        ended = ended._replace(error=current.cause)
    if decision is Status.SUPPRESSED:
        return ended
    if decision is Status.FAILED:
        is_exhausted = any(failure.may_have_arrived for failure in failures)
        return ended._replace(
            dead_reason=DeadReason.RETRIES_EXHAUSTED if is_exhausted else DeadReason.PERMANENT
        )
    if decision is Status.QUEUED:
        wait = min(
            current.waits, key=lambda each: (each.cause is WaitCause.TIMEOUTS, each.at_least, each.cause)
        )
        return ended._replace(
            status=claim.status,
            phase=Phase.PARKED,
            crashes=claim.crashes,
            due_in=min((each.seconds for each in current.waits if each.seconds is not None), default=None),
            waits_for=wait.waits_for,
            held_seconds=claim.held_seconds,
            held_by_destination=wait.counts_toward_max_wait,
        )
    if claim.try_number == INLINE_TRY:
        return ended._replace(status=Status.QUEUED, phase=Phase.READY, due_in=0.0)
    # The message in hand goes on to the RetryConsumer, which replaces this outbox entry. But if its connection was
    # lost during the send, its redelivery has met our claim and been acked, and the entry is all that is left.
    return ended._replace(phase=Phase.READY, try_number=queued_try + 1, due_in=_ROUTING_GRACE)


def after_reaching(claim: Claim, transition: Transition) -> Transition:
    """For a row that goes on though its person has been reached. An escalation is `sent` from then on."""
    if claim.notification.strategy is not Strategy.UNTIL_SEEN:
        return transition._replace(contacts_reached=True)
    next_step_in = claim.next_step_at and claim.next_step_at - time.monotonic()
    return transition._replace(
        contacts_reached=True, status=Status.SENT, error=None, next_step_in=next_step_in
    )


def unsendable(claim: Claim, delivery_limit: int, channels: Container[str]) -> Transition | None:
    """The end of a claim that must make no call."""
    if claim.is_newer or not all(contact.type in channels for contact in claim.notification.contacts):
        parked = Transition(claim.key, claim.version, claim.status, Phase.PARKED, claim.try_number)
        parked = parked._replace(due_in=random.uniform(*_WAIT_FOR_NEWER_WORKER), waits_for="newer-version")
        return parked._replace(contacts_reached=claim.status is Status.SENT)
    if not (claim.notification.contacts or claim.notification.to):
        reason, error = DeadReason.INVALID, "the stored notification is damaged"
    elif claim.crashes > delivery_limit:
        reason, error = (
            DeadReason.DELIVERY_LIMIT,
            f"{claim.crashes} processes in a row died or froze while sending it",
        )
    else:
        return None
    if claim.status is Status.SENT:
        return Transition(claim.key, claim.version, Status.SENT, Phase.DONE, claim.try_number)
    return Transition(
        claim.key, claim.version, Status.FAILED, Phase.DONE, claim.try_number, error=error, dead_reason=reason
    )
