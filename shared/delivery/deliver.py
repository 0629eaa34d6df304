"""The one delivery path, for the gateway's inline sends and the BatchConsumer alike."""

import asyncio
from collections.abc import Mapping, Sequence

from shared.channels.base import Channel
from shared.db.database import persistently
from shared.delivery.call import PlannedCall
from shared.delivery.conclusion import conclude
from shared.delivery.evidence import Evidence
from shared.delivery.leases import Leases
from shared.delivery.policies import WaitCause
from shared.delivery.recorder import AttemptRecorder, InlineWaiter, Try
from shared.delivery.sender import Sender
from shared.delivery.strategy import decide, with_copies
from shared.lifecycle.claims import Claims
from shared.lifecycle.progress import progress_of
from shared.lifecycle.records import Attempt, Claim, Transition
from shared.lifecycle.states import Status
from shared.model.notification import Strategy
from shared.providers.base import Envelope, Provider
from shared.telemetry.traces import Tracer


class Delivery:
    def __init__(
        self,
        channels: Mapping[str, Channel],
        providers: Mapping[str, Provider],
        claims: Claims,
        sender: Sender,
        recorder: AttemptRecorder,
        evidence: Evidence,
        tracer: Tracer,
        tries: int,
    ) -> None:
        self.leases = Leases(claims)
        self._channels = channels
        self._providers = providers
        self._claims = claims
        self._sender = sender
        self._recorder = recorder
        self._evidence = evidence
        self._tracer = tracer
        self._tries = tries

    def stop(self) -> None:
        self._sender.shutdown.has_begun = True

    async def deliver(self, claim: Claim, waiter: InlineWaiter | None = None) -> Transition | None:
        """Makes one try and commits it. None if the claim was lost, so that only the attempts were recorded."""
        self.leases.held.add(claim)
        try:
            with self._tracer.span("deliver", "consumer", claim.traceparent) as span:
                claim.traceparent = span.traceparent
                history: Sequence[Attempt] = ()
                if claim.number > 1:
                    history = await persistently(lambda: self._claims.history(claim.key))
                contacts = len(claim.notification.contacts)
                current = Try(
                    claim, progress_of(contacts, history, claim.epoch, claim.try_number, self._tries), waiter
                )
                of_contacts = await self._send_to_contacts(current)
                decision = await self._send_to_copies(current, of_contacts)
                current.is_reported = (
                    decision is Status.FAILED and waiter is not None and await waiter.is_waiting()
                )
                transition = conclude(current, decision, self._channels)
                if of_contacts is Status.SENT and decision is not Status.SENT:
                    transition = transition._replace(contacts_reached=True)
                span.note(key=claim.key, retry_count=claim.try_number, status=transition.status)
                return transition if await self._recorder.commit(current, transition) else None
        finally:
            self.leases.held.discard(claim)

    async def abandon(self, claim: Claim, transition: Transition) -> Transition | None:
        """Ends a claim without sending."""
        return transition if await self._recorder.commit(Try(claim), transition) else None

    async def _send_to_contacts(self, current: Try) -> Status:
        due = [index for index, contact in enumerate(current.progress) if contact.status is Status.QUEUED]
        if len(due) < len(current.progress) and _decision(current) is Status.SENT:
            return Status.SENT
        if len(due) == 1 or current.claim.notification.strategy is Strategy.FIRST:
            await self._send_in_order(current, due)
        else:
            await asyncio.gather(*(self._send_and_commit(current, index) for index in due))
        decision = _decision(current)
        is_newly_suppressed = current.claim.epoch and {current.progress[i].status for i in due} == {
            Status.SUPPRESSED
        }
        # A replay that can send nothing must leave a dead letter again.
        return (
            Status.FAILED
            if is_newly_suppressed and decision in (Status.SENT, Status.SUPPRESSED)
            else decision
        )

    async def _send_in_order(self, current: Try, due: Sequence[int]) -> None:
        for index in due:
            await self._send_to_contact(current, index)
            status = current.progress[index].status
            # A destination that times out keeps its place, but is not waited for while there are others to try.
            if status is Status.SENT or (
                status is Status.QUEUED and current.waits[-1].cause is not WaitCause.TIMEOUTS
            ):
                return
            if status is not Status.QUEUED and not current.waits:
                # The next contact must not pay for the time that this one held the try back.
                current.claim.held_seconds = 0.0

    async def _send_and_commit(self, current: Try, index: int) -> None:
        await self._send_to_contact(current, index)
        if current.unsaved:
            await self._recorder.commit(current)

    async def _send_to_copies(self, current: Try, decision: Status) -> Status:
        """Those that the provider put off when it took the contact's message."""
        statuses = []
        for index, contact in enumerate(current.progress):
            for number, copy in contact.copies.items():
                if copy.status is Status.QUEUED:
                    await self._send_to_contact(current, index, number)
                statuses.append(copy.status)
        is_last_try = current.claim.try_number + 1 >= self._tries
        return with_copies(decision, statuses, is_last_try=is_last_try) if statuses else decision

    async def _send_to_contact(self, current: Try, index: int, copy: int | None = None) -> None:
        """Sends the remaining parts in order, until one fails or has to wait. With `copy`, to that copy alone."""
        claim, progress = current.claim, current.progress[index]
        contact = claim.notification.contacts[index]
        channel, provider = self._channels[contact.type], self._providers[contact.type]
        notification = claim.notification.worded_for(channel.name)
        texts = channel.parts(notification)
        destination = f"{channel.name}:{provider.destination(contact.value)}"
        for part in range(progress.parts_sent, len(texts)) if copy is None else [len(texts) + copy]:
            if current.unsaved:
                await self._recorder.commit(current)
            text = texts[part if copy is None else 0]
            envelope = Envelope(claim.key, claim.client, notification, index, contact.value, text, part)
            envelope.claim, envelope.refusal_check = claim.number, self._evidence
            if copy is not None:
                envelope.copy = channel.copies(notification)[copy]
            planned = PlannedCall(claim, channel, provider, envelope, len(texts), destination)
            call, wait = await self._sender.send(planned)
            if call:
                self._recorder.record(current, planned, call)
            if wait:
                current.waits += (wait,)
            if progress.parts_sent <= part:
                return


def _decision(current: Try) -> Status:
    return decide(current.claim.notification.strategy, [contact.status for contact in current.progress])
