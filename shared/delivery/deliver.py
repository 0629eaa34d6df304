"""The one delivery path, for the gateway's inline sends and the BatchConsumer alike."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from shared.channels.base import Channel
from shared.db.database import persistently
from shared.delivery.call import PlannedCall
from shared.delivery.conclusion import conclude
from shared.delivery.groups import Group, groups_of, left_to_send, status_of
from shared.delivery.policies import WaitCause
from shared.delivery.recorder import AttemptRecorder, InlineWaiter, Try
from shared.delivery.refusals import RefusalChecker
from shared.delivery.sender import Sender
from shared.delivery.strategy import decide, with_copies
from shared.lifecycle.claims import Claims
from shared.lifecycle.progress import progress_of
from shared.lifecycle.records import Claim, Transition
from shared.lifecycle.states import Status
from shared.model.notification import Contact, Strategy
from shared.providers.base import Envelope, Provider
from shared.telemetry.traces import Tracer

#: The seconds before its expiry at which a notification stops waiting for one contact, and tries the next.
_TIME_FOR_NEXT_CONTACT = 10.0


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
        self.sender.shutdown.has_begun = True

    async def deliver(self, claim: Claim, waiter: InlineWaiter | None = None) -> Transition | None:
        """Makes one try and commits it. None if the claim was lost, so that only the attempts were recorded."""
        self.claims.owned.add(claim)
        try:
            with self.tracer.span("deliver", "consumer", claim.traceparent) as span:
                claim.traceparent = span.traceparent
                current, notification = await self._begin(claim, waiter), claim.notification
                needs_preparing = notification.to or notification.sensitive or notification.needs_rendering
                if needs_preparing and (decision := await self.prepare(current)):
                    of_contacts = Status.SENT if _has_been_reached(current) else decision
                    decision = decision if decision is Status.QUEUED else of_contacts
                else:
                    of_contacts, left = await self._send_to_contacts(current)
                    decision = await self._send_to_copies(current, of_contacts, left)
                if waiter and decision is Status.FAILED:
                    current.is_reported = await waiter.is_waiting()
                transition = conclude(current, decision, self.channels)
                if of_contacts is Status.SENT and decision is not Status.SENT:
                    transition = transition._replace(contacts_reached=True)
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
        return current

    async def _send_to_contacts(self, current: Try) -> tuple[Status, list[Status]]:
        """The decision; and for a person who has been reached, the statuses of the contacts that may yet be."""
        notification = current.claim.notification
        due = [index for index, contact in enumerate(current.progress) if contact.status is Status.QUEUED]
        groups = _groups(current)
        if was_reached := len(due) < len(current.progress) and _decision(current, groups) is Status.SENT:
            if not notification.to:
                return Status.SENT, []
            if notification.strategy is Strategy.FIRST:
                statuses = _statuses(current)
                groups = [group for group in groups if status_of(group, statuses) is Status.SENT]
        if notification.strategy is Strategy.FIRST and len(groups) > 1:
            await self._send_in_order(
                current, [group for group in groups if any(each in due for each in group)]
            )
        else:
            await self._send_together(current, [index for group in groups for index in group if index in due])
        decision = _decision(current, groups)
        # A replay that can send nothing must leave a dead letter again.
        is_replay = current.claim.epoch and not was_reached
        if is_replay and {current.progress[index].status for index in due} == {Status.SUPPRESSED}:
            return Status.FAILED if decision in (Status.SENT, Status.SUPPRESSED) else decision, []
        if decision is Status.SENT and notification.to and len(current.progress) > 1:
            return decision, left_to_send(notification, groups, _statuses(current))
        return decision, []

    async def _send_in_order(self, current: Try, groups: Sequence[Group]) -> None:
        for group in groups:
            await self._send_together(
                current, [each for each in group if current.progress[each].status is Status.QUEUED]
            )
            status = status_of(group, _statuses(current))
            if status is Status.SENT or (
                status is Status.QUEUED and group != groups[-1] and _stays_with_contact(current)
            ):
                return
            if status is not Status.QUEUED and not current.waits:
                # The next contact must not pay for the time that this one held the try back.
                current.claim.held_seconds = 0.0

    async def _send_together(self, current: Try, due: Sequence[int]) -> None:
        if len(due) == 1:
            await self._send_to_contact(current, due[0])
        else:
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


def _stays_with_contact(current: Try) -> bool:
    """Whether to wait for the contact that has just been put off. If so, the wait ends in time for the next."""
    wait, left = current.waits[-1], current.claim.expires_by - time.monotonic() - _TIME_FOR_NEXT_CONTACT
    if wait.cause is WaitCause.REQUEUE:
        return True
    if wait.skips_to_next_contact or wait.at_least >= left:
        return False
    if left < (math.inf if wait.seconds is None else wait.seconds):
        current.waits = (*current.waits[:-1], wait._replace(seconds=left))
    return True


def _statuses(current: Try) -> list[Status]:
    return [contact.status for contact in current.progress]


def _groups(current: Try) -> Sequence[Group]:
    """Each plain contact is a group of its own."""
    if current.claim.notification.to and len(current.progress) > 1:
        return groups_of(current.claim.notification)
    return [(index,) for index in range(len(current.progress))]


def _decision(current: Try, groups: Sequence[Group]) -> Status:
    statuses = _statuses(current)
    if len(groups) != len(statuses):
        statuses = [status_of(group, statuses) for group in groups]
    return decide(current.claim.notification.strategy, statuses)


def _has_been_reached(current: Try) -> bool:
    return bool(current.progress) and _decision(current, _groups(current)) is Status.SENT
