"""The one delivery path, for the gateway's inline sends and the BatchConsumer alike."""

import asyncio
import time
from collections.abc import Mapping, Sequence

from shared.channels.base import Channel, Envelope
from shared.db.database import persistently
from shared.delivery.call import Call, call_provider
from shared.delivery.conclusion import conclude
from shared.delivery.evidence import Evidence
from shared.delivery.leases import Leases
from shared.delivery.recorder import AttemptRecorder, Try
from shared.delivery.strategy import Decision, decide, with_copies
from shared.delivery.throttling.throttle import Throttle, destination_of
from shared.delivery.waits import HAND_OVER, Cause, Wait
from shared.lifecycle.claims import SMALL_ATTACHMENTS, Claims
from shared.lifecycle.progress import Reach, progress_of
from shared.lifecycle.records import Attempt, Claim, Transition
from shared.model.errors import StoreFaultError, StoreUnavailableError
from shared.model.notification import ERASED, Contact, Notification, Strategy
from shared.model.outcome import Outcome, Result
from shared.model.units import format_duration
from shared.settings import DeliverySettings
from shared.telemetry.traces import Tracer


class Caller:
    """Whoever waits for an inline send. A queued send has nobody, which is this class as it stands."""

    async def will_hear(self) -> bool:
        return False

    def release(self) -> None:
        """The outcome cannot be committed for now, so there is no point in waiting."""


_NOBODY = Caller()


class Delivery:
    def __init__(
        self,
        channels: Mapping[str, Channel],
        claims: Claims,
        throttle: Throttle,
        journal: AttemptRecorder,
        tracer: Tracer,
        settings: DeliverySettings,
        evidence: Evidence,
        tries: int,
    ) -> None:
        self.leases = Leases(claims)
        self._channels = channels
        self._claims = claims
        self._throttle = throttle
        self._recorder = journal
        self._tracer = tracer
        self._settings = settings
        self._evidence = evidence
        self._tries = tries
        self._stopping = False

    def stop(self) -> None:
        """Calls that have begun will finish; all other work is handed over."""
        self._stopping = True

    async def deliver(self, claim: Claim, caller: Caller = _NOBODY) -> Transition | None:
        """Makes one try and commits it. None if the claim was lost, so that only the attempts were recorded."""
        self.leases.held.add(claim)
        try:
            with self._tracer.span("deliver", "consumer", claim.traceparent) as span:
                claim.traceparent = span.traceparent
                history: Sequence[Attempt] = ()
                if claim.number > 1:
                    history = await persistently(lambda: self._claims.history(claim.key))
                progress = progress_of(
                    len(claim.notification.contacts), history, claim.epoch, claim.try_number, self._tries
                )
                current = Try(claim, progress, caller.release)
                decision = await self._reach_all(current)
                current.caller_hears = decision is Decision.FAILED and await caller.will_hear()
                settlement = conclude(claim, decision, progress, current.waits, self._receiver_of)
                span.note(key=claim.key, retry_count=claim.try_number, status=settlement.status)
                return settlement if await self._recorder.commit(current, settlement) else None
        finally:
            self.leases.held.discard(claim)

    async def abandon(self, claim: Claim, settlement: Transition) -> Transition | None:
        """Ends a claim without sending."""
        return settlement if await self._recorder.commit(Try(claim), settlement) else None

    async def _reach_all(self, current: Try) -> Decision:
        decision = await self._reach_contacts(current)
        copies = [
            (index, number, copy)
            for index, contact in enumerate(current.progress)
            for number, copy in contact.copies.items()
        ]
        if not copies:
            return decision
        for index, number, copy in copies:
            if copy.reach is Reach.PENDING:
                await self._send_copy(current, index, number)
        is_last_try = current.claim.try_number + 1 >= self._tries
        return with_copies(decision, [copy.reach for _, _, copy in copies], is_last_try=is_last_try)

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
        decision = _decision(current)
        all_suppressed = {current.progress[index].reach for index in pending} == {Reach.SUPPRESSED}
        if current.claim.epoch and all_suppressed and decision in (Decision.SENT, Decision.SUPPRESSED):
            return Decision.FAILED  # suppressed since its replay, so it becomes a dead letter again
        return decision

    async def _reach_and_save(self, current: Try, index: int) -> None:
        await self._reach(current, index)
        if current.unsaved:
            await self._recorder.commit(current)

    async def _reach(self, current: Try, index: int) -> None:
        """Sends a contact's remaining parts in order, until one fails or has to wait."""
        progress = current.progress[index]
        channel, notification, parts = self._content(current.claim, index)
        for part in range(progress.parts_sent, len(parts)):
            envelope = self._envelope(current.claim, notification, index, parts[part], part)
            await self._send(current, channel, envelope, len(parts))
            if progress.parts_sent <= part:
                return

    async def _send_copy(self, current: Try, index: int, number: int) -> None:
        """Sends the contact's message again, to one `cc` or `bcc` alone."""
        channel, notification, parts = self._content(current.claim, index)
        envelope = self._envelope(current.claim, notification, index, parts[0], len(parts) + number)
        envelope.copy = channel.copies(notification)[number]
        await self._send(current, channel, envelope, len(parts))

    def _content(self, claim: Claim, index: int) -> tuple[Channel, Notification, Sequence[str]]:
        channel = self._channels[claim.notification.contacts[index].type]
        notification = claim.notification.worded_for(channel.name)
        return channel, notification, channel.parts(notification)

    def _envelope(
        self, claim: Claim, notification: Notification, index: int, text: str, part: int
    ) -> Envelope:
        address = notification.contacts[index].value
        return Envelope(
            claim.key,
            claim.client,
            notification,
            index,
            address,
            text,
            part,
            claim=claim.number,
            judge=self._evidence,
        )

    async def _send(self, current: Try, channel: Channel, envelope: Envelope, parts: int) -> None:
        if current.unsaved:
            await self._recorder.commit(current)
        try:
            call, wait = await self._call_or_wait(current.claim, channel, envelope)
        except StoreUnavailableError as error:
            # Unlike an outage, a fault would meet the next worker too, and at once.
            call, wait = None, HAND_OVER._replace(seconds=15.0 if isinstance(error, StoreFaultError) else 0.0)
        if wait and wait.is_destinations_doing:
            call, wait = self._within_max_wait(current.claim, call, wait)
        if call:
            self._recorder.note(current, channel, envelope, parts, call)
        if wait:
            current.waits += (wait,)

    async def _call_or_wait(
        self, claim: Claim, channel: Channel, envelope: Envelope
    ) -> tuple[Call | None, Wait | None]:
        if self._stopping:
            return None, HAND_OVER
        if envelope.copy == ERASED:
            return Call(Outcome(Result.SUPPRESSED, "the address has been erased"), 0.0), None
        if claim.suppressed:
            if channel.address_hash(envelope.copy or envelope.address) in claim.suppressed:
                return Call(Outcome.suppressed(), 0.0), None
            copies = channel.other_addresses(envelope.notification)
            envelope.suppressed = [each for each in copies if channel.address_hash(each) in claim.suppressed]
        lacks_attachments = bool(envelope.notification.attachments) and channel.carries_attachments
        if lacks_attachments and envelope.notification.attachment_bytes <= SMALL_ATTACHMENTS:
            # Before the wait in line, so that no connection to the destination idles meanwhile.
            envelope.attachments, lacks_attachments = await self._claims.small_attachments(claim.key), False
        destination = destination_of(channel, envelope.address)
        gate = await self._throttle.admit(claim, channel, envelope.address, destination, envelope.part)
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
                return call, self._throttle.pause(
                    destination, call.outcome.retry_after, self._settings.max_wait
                )
            return call, None
        finally:
            gate.leave()

    def _receiver_of(self, contact: Contact) -> str | None:
        return self._channels[contact.type].receiver(contact.value)

    def _must_not_call(self, claim: Claim) -> bool:
        """After a freeze the claim may be someone else's by now, and the notification cancelled or stale."""
        return self._stopping or time.monotonic() >= min(claim.deadline, claim.expires_by)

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
