"""Everything that a try writes down: the audit trail, the row, opt-outs, metrics and the log."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from shared.channels.base import Channel, Envelope
from shared.db.database import persistently
from shared.delivery.call import Call
from shared.delivery.statistics.buffer import StatisticsBuffer
from shared.delivery.throttling.store import RATE_PREFIX
from shared.delivery.waits import Wait
from shared.features.suppressions.store import Suppression, Why
from shared.lifecycle.claims import Claims, Commit
from shared.lifecycle.progress import Progress
from shared.lifecycle.records import Attempt, Claim, Phase, Transition
from shared.model.keys import new_key
from shared.model.outcome import Outcome, Result
from shared.telemetry.logs import get_logger
from shared.telemetry.metrics import Metrics
from shared.telemetry.traces import trace_fields, traceparent_of

log = get_logger("Delivery")


@dataclass(slots=True)
class Try:
    claim: Claim
    progress: Sequence[Progress] = ()
    on_outage: Callable[[], None] | None = None
    unsaved: list[Attempt] = field(default_factory=list)
    dead_contacts: tuple[Suppression, ...] = ()
    waits: tuple[Wait, ...] = ()
    caller_hears: bool = False  # of its failure, which then needs no dead letter

    def add(self, attempt: Attempt) -> None:
        self.progress[attempt.contact].note(attempt)
        self.unsaved.append(attempt)

    def release_caller(self) -> None:
        self.caller_hears = False
        if self.on_outage:
            self.on_outage()


class AttemptRecorder:
    def __init__(self, claims: Claims, tallies: StatisticsBuffer, metrics: Metrics) -> None:
        self._claims = claims
        self._tallies = tallies
        self._metrics = metrics

    def note(self, current: Try, channel: Channel, envelope: Envelope, parts: int, call: Call) -> None:
        claim, outcome = current.claim, call.outcome
        attempt = Attempt(
            claim.key,
            claim.number,
            envelope.contact_index,
            envelope.part,
            parts,
            claim.epoch,
            claim.try_number,
            datetime.fromtimestamp(time.time() - call.seconds, UTC),
            channel.name,
            outcome.result,
            outcome.detail,
            outcome.provider_id,
            round(call.seconds * 1000),
            outcome.may_have_arrived,
        )
        current.add(attempt)
        if outcome.result is Result.SENT and not envelope.copy and (outcome.copies or envelope.suppressed):
            left_out = dict.fromkeys(envelope.suppressed, Outcome.suppressed()) | dict(outcome.copies or {})
            for part, address in enumerate(channel.copies(envelope.notification), parts):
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
        self._tallies.called(claim.key, claim.client, channel.name, outcome, attempt.duration_ms)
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
            address_hash = channel.address_hash(envelope.address)
            shown = channel.display(envelope.address)
            current.dead_contacts += (
                Suppression(
                    new_key(),
                    claim.client,
                    address_hash,
                    "",
                    channel.name,
                    shown,
                    Why.DEAD_CONTACT,
                    outcome.detail,
                ),
            )

    async def commit(self, current: Try, settlement: Transition | None = None) -> bool:
        """Waits out any outage. True if the settlement was applied, and False if the claim had been lost."""
        attempts, dead_contacts = current.unsaved, current.dead_contacts
        current.unsaved, current.dead_contacts = [], ()

        async def write() -> bool:
            heard = (
                settlement and current.caller_hears and settlement._replace(dead_reason=None, letter_id=None)
            )
            return await self._claims.commit(
                Commit(current.claim.key, attempts, heard or settlement, dead_contacts)
            )

        applied = await persistently(write, current.release_caller)
        if applied and settlement:
            if settlement.phase is Phase.DONE:
                self._tallies.ended(current.claim.client, settlement.status)
            elif settlement.waits_for:
                limited = settlement.waits_for.startswith(RATE_PREFIX)
                self._metrics.parked("rate-limit" if limited else "destination").inc()
            if settlement.dead_reason and not current.caller_hears:
                self._metrics.dead_letters(settlement.dead_reason).inc()
        return applied
