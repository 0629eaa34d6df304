"""The one delivery path, for the gateway's inline sends and the BatchConsumer alike."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from shared.channels.base import Channel, Envelope
from shared.delivery.call import Call, call_provider
from shared.delivery.leases import Leases
from shared.delivery.pacing import HAND_OVER, Pacer, Wait, destination_of
from shared.delivery.settlement import conclude
from shared.delivery.strategy import Decision, decide
from shared.model.notification import Strategy
from shared.model.outcome import Outcome, Result
from shared.model.progress import Progress, Reach, progress_of
from shared.model.units import format_duration
from shared.model.work import Attempt, Claim, Settlement
from shared.settings import DeliverySettings
from shared.store.claims import Claims, Commit
from shared.store.database import persistently
from shared.telemetry.logs import get_logger
from shared.telemetry.metrics import Metrics
from shared.telemetry.traces import log_fields

log = get_logger("Delivery")


class Caller:
    """Whoever waits for an inline send. A queued send has nobody, which is this class as it stands."""

    async def will_hear(self) -> bool:
        return False

    def release(self) -> None:
        """The outcome cannot be committed for now, so there is no point in waiting."""


_NOBODY = Caller()


@dataclass(slots=True)
class _Try:
    claim: Claim
    progress: Sequence[Progress]
    on_outage: Callable[[], None]
    unsaved: list[Attempt] = field(default_factory=list)
    waits: list[Wait] = field(default_factory=list)

    def decision(self) -> Decision:
        return decide(self.claim.notification.strategy, [contact.reach for contact in self.progress])


class Courier:
    def __init__(
        self,
        channels: Mapping[str, Channel],
        claims: Claims,
        pacer: Pacer,
        settings: DeliverySettings,
        metrics: Metrics,
    ) -> None:
        self.leases = Leases(claims)
        self._channels = channels
        self._claims = claims
        self._pacer = pacer
        self._settings = settings
        self._metrics = metrics
        self._stopping = False

    def stop(self) -> None:
        """Calls that have begun will finish; all other work is handed over."""
        self._stopping = True

    async def deliver(self, claim: Claim, caller: Caller = _NOBODY) -> Settlement | None:
        """Makes one try and commits it. None if the claim was lost, so that only the attempts were recorded."""
        self.leases.held.add(claim)
        try:
            history: Sequence[Attempt] = ()
            if claim.number > 1:
                history = await persistently(lambda: self._claims.history(claim.key))
            progress = progress_of(len(claim.notification.contacts), history, claim.epoch, claim.try_number)
            current = _Try(claim, progress, caller.release)
            decision = await self._reach_contacts(current)
            heard = decision is Decision.FAILED and await caller.will_hear()
            settlement = conclude(claim, decision, progress, current.waits, caller_hears=heard)
            return settlement if await self._commit(current, settlement) else None
        finally:
            self.leases.held.discard(claim)

    async def abandon(self, claim: Claim, settlement: Settlement) -> Settlement | None:
        """Ends a claim without sending."""
        return settlement if await self._commit(_Try(claim, (), _NOBODY.release), settlement) else None

    async def _reach_contacts(self, current: _Try) -> Decision:
        pending = [index for index, contact in enumerate(current.progress) if contact.reach is Reach.PENDING]
        if len(pending) < len(current.progress) and current.decision() is Decision.SENT:
            return Decision.SENT
        if len(pending) == 1 or current.claim.notification.strategy is Strategy.FIRST:
            for index in pending:
                await self._reach(current, index)
                if current.progress[index].reach in (Reach.SENT, Reach.PENDING):
                    break
                # The next contact must not pay for the time that this one held the try back.
                current.claim.held_seconds = 0.0
        else:
            await asyncio.gather(*(self._reach_and_save(current, index) for index in pending))
        return current.decision()

    async def _reach_and_save(self, current: _Try, index: int) -> None:
        await self._reach(current, index)
        if current.unsaved:
            await self._commit(current)

    async def _reach(self, current: _Try, index: int) -> None:
        """Sends a contact's remaining parts in order, until one fails or has to wait."""
        claim, progress = current.claim, current.progress[index]
        contact = claim.notification.contacts[index]
        channel = self._channels[contact.type]
        destination = destination_of(channel, contact.value)
        parts = channel.parts(claim.notification)
        for part in range(progress.parts_sent, len(parts)):
            if current.unsaved:
                await self._commit(current)
            envelope = Envelope(
                claim.key, claim.client, claim.notification, index, contact.value, parts[part], part
            )
            call, wait = await self._call_or_wait(claim, channel, envelope, destination)
            if wait and wait.by_destination and claim.held_seconds >= self._settings.max_wait:
                held = f"the destination held this try back for {format_duration(self._settings.max_wait)}"
                detail = f"{held}; last reply: {call.outcome.detail}" if call else held
                call, wait = Call(Outcome.transient(detail), call.seconds if call else 0.0), None
            if call:
                self._note(current, channel, envelope, len(parts), call)
            if wait:
                current.waits.append(self._within_max_wait(claim, wait))
            if progress.parts_sent <= part:
                return

    async def _call_or_wait(
        self, claim: Claim, channel: Channel, envelope: Envelope, destination: str
    ) -> tuple[Call | None, Wait | None]:
        if self._stopping:
            return None, HAND_OVER
        gate = await self._pacer.admit(claim, channel, envelope.address, destination, envelope.part)
        if isinstance(gate, Wait):
            return None, gate
        try:
            # After a freeze the claim may be someone else's by now.
            if self._stopping or time.monotonic() >= claim.deadline:
                return None, HAND_OVER
            call = await call_provider(channel, envelope, gate, self._settings.send_timeout)
            if call.outcome.result is Result.THROTTLED:
                return call, self._pacer.pause(destination, call.outcome.retry_after, self._settings.max_wait)
            return call, None
        finally:
            gate.leave()

    def _within_max_wait(self, claim: Claim, wait: Wait) -> Wait:
        if wait.by_destination and wait.seconds:
            return wait._replace(seconds=min(wait.seconds, self._settings.max_wait - claim.held_seconds))
        return wait

    def _note(self, current: _Try, channel: Channel, envelope: Envelope, parts: int, call: Call) -> None:
        claim, outcome = current.claim, call.outcome
        attempt = Attempt(
            key=claim.key,
            claim=claim.number,
            contact=envelope.contact_index,
            part=envelope.part,
            parts=parts,
            epoch=claim.epoch,
            try_number=claim.try_number,
            at=datetime.fromtimestamp(time.time() - call.seconds, UTC),
            channel=channel.name,
            outcome=outcome.result,
            detail=outcome.detail,
            provider_id=outcome.provider_id,
            duration_ms=round(call.seconds * 1000),
        )
        current.progress[envelope.contact_index].note(attempt)
        current.unsaved.append(attempt)
        # It has got through a call without killing its process.
        claim.crashes = 0
        self._metrics.attempts(channel.name, outcome.result).inc()
        self._metrics.attempt_seconds(channel.name).observe(call.seconds)
        if outcome.result is not Result.SENT:
            # The detail stays out of the log: providers quote addresses and text.
            fields = log_fields(claim.key, claim.traceparent)
            log.warning("A provider call failed", channel=channel.name, outcome=outcome.result, **fields)

    async def _commit(self, current: _Try, settlement: Settlement | None = None) -> bool:
        commit = Commit(current.claim.key, current.unsaved, settlement)
        current.unsaved = []
        applied = await persistently(lambda: self._claims.commit(commit), current.on_outage)
        if applied and settlement:
            if settlement.dead_reason:
                self._metrics.dead_letters(settlement.dead_reason).inc()
            elif settlement.waits_for:
                self._metrics.parked("destination" if settlement.held_by_destination else "rate-limit").inc()
        return applied
