"""The one delivery path, for the gateway's inline sends and the BatchConsumer alike."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from shared.channels.base import Channel
from shared.db.database import persistently
from shared.delivery.call import PlannedCall
from shared.delivery.conclusion import after_reaching, conclude
from shared.delivery.order import Decision, has_been_reached, send_by_strategy
from shared.delivery.recorder import AttemptRecorder, InlineWaiter, Try
from shared.delivery.refusals import RefusalChecker
from shared.delivery.sender import Sender
from shared.delivery.strategy import with_copies
from shared.lifecycle.claims import Claims
from shared.lifecycle.progress import progress_of
from shared.lifecycle.records import Attempt, Claim, Transition
from shared.lifecycle.states import Status
from shared.model.notification import Contact
from shared.model.outcome import Result
from shared.providers.base import Envelope, Provider
from shared.telemetry.traces import Tracer


@dataclass
class Delivery:
    channels: Mapping[str, Channel]
    providers: Mapping[str, Provider]
    claims: Claims
    sender: Sender
    recorder: AttemptRecorder
    refusal_checker: RefusalChecker
    tracer: Tracer
    tries: int
    #: Fills in what is read or rendered at each try. A status ends the try without a call.
    prepare: Callable[[Try], Awaitable[Status | None]]
    #: Takes a dead contact from its recipient, if it is a device.
    forget_device: Callable[[str, str, Contact], Awaitable[None]]

    def stop(self) -> None:
        self.sender.stop()

    async def deliver(self, claim: Claim, waiter: InlineWaiter | None = None) -> Transition | None:
        """Makes one try and commits it. None if the claim was lost, so that only the attempts were recorded."""
        self.claims.owned.add(claim)
        try:
            with self.tracer.span("deliver", "consumer", claim.traceparent) as span:
                claim.traceparent = span.traceparent
                current, notification = await self._begin(claim, waiter), claim.notification
                needs_preparing = notification.to or notification.sensitive or notification.needs_rendering
                if needs_preparing and (decision := await self.prepare(current)):
                    is_reached = claim.status is Status.SENT or has_been_reached(current)
                    of_contacts = Status.SENT if is_reached else decision
                    decision = decision if decision is Status.QUEUED else of_contacts
                else:
                    of_contacts, left = await self._send_to_contacts(current)
                    decision = await self._send_to_copies(current, of_contacts, left)
                if waiter and decision is Status.FAILED:
                    current.is_reported = await waiter.is_waiting()
                transition = conclude(current, decision, self.channels)
                if of_contacts is Status.SENT and decision is not Status.SENT:
                    transition = after_reaching(claim, transition)
                span.note(key=claim.key, retry_count=claim.try_number, status=transition.status)
                return transition if await self.recorder.commit(current, transition) else None
        finally:
            self.claims.owned.discard(claim)

    async def abandon(self, claim: Claim, transition: Transition) -> Transition | None:
        """Ends a claim without sending."""
        return transition if await self.recorder.commit(Try(claim), transition) else None

    async def _begin(self, claim: Claim, waiter: InlineWaiter | None) -> Try:
        history = await persistently(lambda: self.claims.history(claim.key)) if claim.number > 1 else []
        progress = progress_of(
            len(claim.notification.contacts), history, claim.epoch, claim.try_number, self.tries
        )
        current = Try(claim, progress, waiter)
        if history:
            current.is_first = all(attempt.epoch != claim.epoch for attempt in history)
            current.was_called = any(attempt.outcome != Result.SUPPRESSED for attempt in history)
            if claim.crashes and any(_sent_before_crash(claim, attempt) for attempt in history):
                claim.next_step_at = None
        return current

    async def _send_to_contacts(self, current: Try) -> Decision:
        if len(current.progress) > 1 or current.claim.epoch:
            return await send_by_strategy(current, self._send_together)
        # With one contact, every strategy is the same.
        if current.progress[0].status is Status.QUEUED:
            await self._send_to_contact(current, 0)
        return current.progress[0].status, []

    async def _send_together(self, current: Try, due: Sequence[int]) -> None:
        if len(due) == 1:
            await self._send_to_contact(current, due[0])
        elif due:
            await asyncio.gather(*(self._send_and_commit(current, index) for index in due))

    async def _send_and_commit(self, current: Try, index: int) -> None:
        await self._send_to_contact(current, index)
        if current.unsaved:
            await self.recorder.commit(current)

    async def _send_to_copies(self, current: Try, decision: Status, statuses: list[Status]) -> Status:
        """Those that the provider put off when it took the contact's message. `statuses` count as theirs do."""
        for index, contact in enumerate(current.progress):
            for number, copy in contact.copies.items():
                if copy.status is Status.QUEUED:
                    await self._send_to_contact(current, index, number)
                statuses.append(copy.status)
        is_last_try = current.claim.try_number + 1 >= self.tries
        return with_copies(decision, statuses, is_last_try=is_last_try) if statuses else decision

    async def _send_to_contact(self, current: Try, index: int, copy: int | None = None) -> None:
        """Sends the remaining parts in order, until one fails or has to wait. With `copy`, to that copy alone."""
        claim, progress = current.claim, current.progress[index]
        contact = claim.notification.contacts[index]
        channel, provider = self.channels[contact.type], self.providers[contact.type]
        notification = claim.notification.worded_for(channel.name)
        texts = channel.parts(notification)
        destination = f"{channel.name}:{provider.destination(contact.value)}"
        subject = (account := provider.account(contact.value)) or destination
        if not account:
            # Clients that share a host have their own URLs there, which may hang while the others answer.
            destination = f"{destination} {claim.client}"
        # A template may come out shorter than in the last try.
        first = min(progress.parts_sent, len(texts) - 1)
        for part in range(first, len(texts)) if copy is None else [len(texts) + copy]:
            if current.unsaved:
                await self.recorder.commit(current)
            text = texts[part if copy is None else 0]
            envelope = Envelope(claim.key, claim.client, notification, index, contact.value, text, part)
            envelope.claim_number, envelope.refusal_check = claim.number, self.refusal_checker
            if copy is not None:
                envelope.copy = channel.copies(notification)[copy]
            planned = PlannedCall(
                claim, channel, provider, envelope, len(texts), destination, account, subject
            )
            call, wait = await self.sender.send(planned)
            if call:
                self.recorder.record(current, planned, call)
                if call.outcome.dead_contact and notification.to:
                    await self.forget_device(claim.client, notification.to, contact)
            if wait:
                current.waits += (wait,)
            if progress.parts_sent <= part:
                return


def _sent_before_crash(claim: Claim, attempt: Attempt) -> bool:
    """Then the time of the step that follows it was never stored."""
    return attempt.outcome == Result.SENT and attempt.claim >= claim.number - claim.crashes
