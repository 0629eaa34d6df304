"""Everything that a try writes down: the audit trail, the row, suppressions, metrics and the log."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Protocol

from shared.db.database import persistently
from shared.delivery.call import Call, PlannedCall
from shared.delivery.policies import Wait
from shared.delivery.statistics.buffer import StatisticsBuffer
from shared.delivery.throttling.rates import RATE_PREFIX
from shared.lifecycle.claims import Claims, Commit
from shared.lifecycle.progress import Progress
from shared.lifecycle.records import Attempt, Claim, Transition
from shared.lifecycle.sql import QUIET_HOURS
from shared.lifecycle.states import UNFINISHED
from shared.model.keys import new_key
from shared.model.outcome import Outcome, Result
from shared.model.suppression import Suppression, SuppressionReason
from shared.telemetry.logs import get_logger
from shared.telemetry.metrics import Metrics
from shared.telemetry.traces import trace_fields, traceparent_of

log = get_logger("Delivery")


class InlineWaiter(Protocol):
    """The HTTP request that waits for an inline send."""

    async def is_waiting(self) -> bool: ...

    def release(self) -> None:
        """The outcome cannot be committed for now, so there is no point in waiting."""


@dataclass(slots=True)
class Try:
    """One pass over a notification's contacts. Each provider call in it is an attempt."""

    claim: Claim
    progress: Sequence[Progress] = ()
    waiter: InlineWaiter | None = None
    unsaved: list[Attempt] = field(default_factory=list)
    dead_contacts: tuple[Suppression, ...] = ()
    waits: tuple[Wait, ...] = ()
    is_first: bool = True  # no contact has been tried yet, or none since its replay
    was_called: bool = False  # an earlier claim made a call
    cause: str | None = None  # of an end that has no attempt
    is_reported: bool = False  # its failure goes to the waiter, and so needs no dead letter

    def add(self, attempt: Attempt) -> None:
        self.progress[attempt.contact].note(attempt)
        self.unsaved.append(attempt)

    def release_waiter(self) -> None:
        self.is_reported = False
        if self.waiter:
            self.waiter.release()


class AttemptRecorder:
    def __init__(self, claims: Claims, statistics: StatisticsBuffer, metrics: Metrics) -> None:
        self._claims = claims
        self._statistics = statistics
        self._metrics = metrics

    def record(self, current: Try, planned: PlannedCall, call: Call) -> None:
        claim, channel, envelope, outcome = current.claim, planned.channel, planned.envelope, call.outcome
        attempt = Attempt(
            claim.key,
            claim.number,
            envelope.contact_index,
            envelope.part,
            planned.parts,
            claim.epoch,
            claim.try_number,
            datetime.fromtimestamp(time.time() - call.seconds, UTC),
            channel.name,
            outcome.result,
            outcome.detail,
            outcome.provider_id,
            round(call.seconds * 1000),
            outcome.may_have_arrived,
            call.circuit,
            call.is_probe,
        )
        current.add(attempt)
        if outcome.result is Result.SENT and not envelope.copy and (outcome.copies or envelope.suppressed):
            left_out = dict.fromkeys(envelope.suppressed, Outcome.suppressed()) | dict(outcome.copies or {})
            for part, address in enumerate(channel.copies(envelope.notification), planned.parts):
                if copy := left_out.get(address):
                    current.add(
                        attempt._replace(part=part, outcome=copy.result, detail=copy.detail, provider_id=None)
                    )
        self._metrics.attempts(channel.name, outcome.result).inc()
        if outcome.result is Result.SUPPRESSED:
            return
        # It has got through a call without killing its process.
        claim.crashes = 0
        self._metrics.attempt_seconds(channel.name).observe(call.seconds)
        self._statistics.called(claim.key, claim.client, channel.name, outcome, attempt.duration_ms)
        if outcome.result is Result.SENT:
            return
        # The detail stays out of the log: providers quote addresses and text.
        trace = trace_fields(traceparent_of(claim.key, claim.traceparent))
        log.warning(
            "A provider call failed", channel=channel.name, outcome=outcome.result, key=claim.key, **trace
        )
        if outcome.bad_credentials:
            self._metrics.credentials_refused(channel.name).inc()
        if outcome.dead_contact:
            hashed, shown = channel.address_hash(envelope.address), channel.display(envelope.address)
            reason = SuppressionReason.DEAD_CONTACT
            entry = Suppression(
                new_key(), claim.client, hashed, "", channel.name, shown, reason, outcome.detail
            )
            current.dead_contacts += (entry,)

    async def commit(self, current: Try, transition: Transition | None = None) -> bool:
        """Waits out any outage. True if the transition was applied, and False if the claim had been lost."""
        attempts, dead_contacts = current.unsaved, current.dead_contacts
        current.unsaved, current.dead_contacts = [], ()

        async def write() -> bool:
            written = (
                transition._replace(dead_reason=None) if transition and current.is_reported else transition
            )
            return await self._claims.commit(Commit(current.claim.key, attempts, written, dead_contacts))

        applied = await persistently(write, current.release_waiter)
        if applied and transition:
            if transition.status not in UNFINISHED and transition.status is not current.claim.status:
                self._statistics.ended(current.claim.client, transition.status)
            if transition.waits_for and not transition.waits_for.startswith(QUIET_HOURS):
                limited = transition.waits_for.startswith(RATE_PREFIX)
                self._metrics.parked("rate-limit" if limited else "destination").inc()
            if transition.dead_reason and not current.is_reported:
                self._metrics.dead_letters(transition.dead_reason).inc()
        return applied
