"""The one delivery path, for the gateway's inline sends and the BatchConsumer alike."""

import asyncio
import time
from collections.abc import Mapping, Sequence

from shared.channels.base import Channel, Envelope
from shared.delivery.call import Call, call_provider
from shared.delivery.journal import Journal, Try
from shared.delivery.leases import Leases
from shared.delivery.pacing import Pacer, destination_of
from shared.delivery.settlement import conclude
from shared.delivery.strategy import Decision, decide
from shared.delivery.waits import HAND_OVER, Cause, Wait
from shared.model.errors import StoreUnavailableError
from shared.model.notification import Contact, Strategy
from shared.model.outcome import Outcome, Result
from shared.model.progress import Reach, progress_of
from shared.model.units import format_duration
from shared.model.work import Attempt, Claim, Settlement
from shared.settings import DeliverySettings
from shared.store.claims import SMALL_ATTACHMENTS, Claims
from shared.store.database import persistently
from shared.telemetry.traces import Tracer


class Caller:
    """Whoever waits for an inline send. A queued send has nobody, which is this class as it stands."""

    async def will_hear(self) -> bool:
        return False

    def release(self) -> None:
        """The outcome cannot be committed for now, so there is no point in waiting."""


_NOBODY = Caller()


class Courier:
    def __init__(
        self,
        channels: Mapping[str, Channel],
        claims: Claims,
        pacer: Pacer,
        journal: Journal,
        tracer: Tracer,
        settings: DeliverySettings,
    ) -> None:
        self.leases = Leases(claims)
        self._channels = channels
        self._claims = claims
        self._pacer = pacer
        self._journal = journal
        self._tracer = tracer
        self._settings = settings
        self._stopping = False

    def stop(self) -> None:
        """Calls that have begun will finish; all other work is handed over."""
        self._stopping = True

    async def deliver(self, claim: Claim, caller: Caller = _NOBODY) -> Settlement | None:
        """Makes one try and commits it. None if the claim was lost, so that only the attempts were recorded."""
        self.leases.held.add(claim)
        try:
            with self._tracer.span("deliver", "consumer", claim.traceparent) as span:
                claim.traceparent = span.traceparent
                history: Sequence[Attempt] = ()
                if claim.number > 1:
                    history = await persistently(lambda: self._claims.history(claim.key))
                progress = progress_of(
                    len(claim.notification.contacts), history, claim.epoch, claim.try_number
                )
                current = Try(claim, progress, caller.release)
                decision = await self._reach_contacts(current)
                current.caller_hears = decision is Decision.FAILED and await caller.will_hear()
                settlement = conclude(claim, decision, progress, current.waits, self._receiver_of)
                span.note(key=claim.key, retry_count=claim.try_number, status=settlement.status)
                return settlement if await self._journal.commit(current, settlement) else None
        finally:
            self.leases.held.discard(claim)

    async def abandon(self, claim: Claim, settlement: Settlement) -> Settlement | None:
        """Ends a claim without sending."""
        return settlement if await self._journal.commit(Try(claim), settlement) else None

    async def _reach_contacts(self, current: Try) -> Decision:
        pending = [index for index, contact in enumerate(current.progress) if contact.reach is Reach.PENDING]
        if len(pending) < len(current.progress) and _decision(current) is Decision.SENT:
            return Decision.SENT
        if len(pending) == 1 or current.claim.notification.strategy is Strategy.FIRST:
            for index in pending:
                await self._reach(current, index)
                reach = current.progress[index].reach
                # A destination that times out keeps its turn, but is not waited for while there are others to try.
                if reach is Reach.SENT or (
                    reach is Reach.PENDING and current.waits[-1].cause is not Cause.TIMEOUTS
                ):
                    break
                if reach is not Reach.PENDING and not current.waits:
                    # The next contact must not pay for the time that this one held the try back.
                    current.claim.held_seconds = 0.0
        else:
            await asyncio.gather(*(self._reach_and_save(current, index) for index in pending))
        return _decision(current)

    async def _reach_and_save(self, current: Try, index: int) -> None:
        await self._reach(current, index)
        if current.unsaved:
            await self._journal.commit(current)

    async def _reach(self, current: Try, index: int) -> None:
        """Sends a contact's remaining parts in order, until one fails or has to wait."""
        claim, progress = current.claim, current.progress[index]
        contact = claim.notification.contacts[index]
        channel = self._channels[contact.type]
        notification = claim.notification.worded_for(channel.name)
        parts = channel.parts(notification)
        for part in range(progress.parts_sent, len(parts)):
            if current.unsaved:
                await self._journal.commit(current)
            envelope = Envelope(
                claim.key, claim.client, notification, index, contact.value, parts[part], part
            )
            try:
                call, wait = await self._call_or_wait(claim, channel, envelope)
            except StoreUnavailableError:
                call, wait = None, HAND_OVER
            if wait and wait.is_destinations_doing:
                call, wait = self._within_max_wait(claim, call, wait)
            if call:
                self._journal.note(current, channel, envelope, len(parts), call)
            if wait:
                current.waits += (wait,)
            if progress.parts_sent <= part:
                return

    async def _call_or_wait(
        self, claim: Claim, channel: Channel, envelope: Envelope
    ) -> tuple[Call | None, Wait | None]:
        if self._stopping:
            return None, HAND_OVER
        if claim.suppressed:
            if channel.digest(envelope.address) in claim.suppressed:
                return Call(Outcome(Result.SUPPRESSED, "the contact is on the suppression list"), 0.0), None
            copies = channel.other_addresses(envelope.notification)
            envelope.suppressed = [each for each in copies if channel.digest(each) in claim.suppressed]
        lacks_attachments = bool(envelope.notification.attachments) and channel.carries_attachments
        if lacks_attachments and envelope.notification.attachment_bytes <= SMALL_ATTACHMENTS:
            # Before the wait in line, so that no connection to the destination idles meanwhile.
            envelope.attachments, lacks_attachments = await self._claims.small_attachments(claim.key), False
        destination = destination_of(channel, envelope.address)
        gate = await self._pacer.admit(claim, channel, envelope.address, destination, envelope.part)
        if isinstance(gate, Wait):
            return None, gate
        try:
            if lacks_attachments:
                # Only now, so that no more large ones are in memory than there are calls.
                envelope.attachments = await self._claims.attachments(claim.key)
            if self._must_not_call(claim):
                return None, HAND_OVER
            with self._tracer.span(channel.name, "client", claim.traceparent) as span:
                call = await call_provider(channel, envelope, gate, self._settings.send_timeout)
                span.note(failed=call.outcome.result is not Result.SENT, outcome=call.outcome.result)
            if call.outcome.result is Result.THROTTLED:
                return call, self._pacer.pause(destination, call.outcome.retry_after, self._settings.max_wait)
            return call, None
        finally:
            gate.leave()

    def _receiver_of(self, contact: Contact) -> str | None:
        return self._channels[contact.type].receiver(contact.value)

    def _must_not_call(self, claim: Claim) -> bool:
        """After a freeze the claim may be someone else's by now, and the notification cancelled or stale."""
        expires_at = claim.notification.expires_at
        expired = expires_at is not None and expires_at.timestamp() <= time.time()
        return self._stopping or expired or time.monotonic() >= claim.deadline

    def _within_max_wait(
        self, claim: Claim, call: Call | None, wait: Wait
    ) -> tuple[Call | None, Wait | None]:
        if (left := self._settings.max_wait - claim.held_seconds) > 0:
            return call, wait._replace(seconds=min(wait.seconds or 0.0, left))
        held = f"the destination held this try back for {format_duration(self._settings.max_wait)}"
        detail = f"{held}; last reply: {call.outcome.detail}" if call else held
        return Call(Outcome.transient(detail), call.seconds if call else 0.0), None


def _decision(current: Try) -> Decision:
    return decide(current.claim.notification.strategy, [contact.reach for contact in current.progress])
