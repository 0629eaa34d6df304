"""What comes before each try of a notification that has a recipient, or content to fetch or to render."""

from collections.abc import Mapping
from dataclasses import dataclass

from shared.channels.base import Channel
from shared.delivery.policies import REQUEUE, Wait, WaitCause, backoff, wait_after
from shared.delivery.preferences import is_held, note_quiet_hours, why_unwanted
from shared.delivery.recorder import Try
from shared.delivery.throttling.capacity import Capacity, Rendering
from shared.features.categories.limits import Limits
from shared.features.digests.content import DigestContent
from shared.features.notifications.addressing import contacts_of
from shared.features.notifications.contents import Contents
from shared.features.notifications.rows import address_hashes_of
from shared.features.notifications.validate import check_channel
from shared.features.templates.service import Templates
from shared.lifecycle.addressees import Addressees
from shared.lifecycle.cancellation import Cancellation
from shared.lifecycle.records import Claim
from shared.lifecycle.states import Status
from shared.model.broadcast import BroadcastState, paused_name
from shared.model.errors import InvalidInputError, StoreFaultError, StoreUnavailableError
from shared.model.fields import printable
from shared.model.notification import Notification
from shared.settings import PREFIX

_MAX_CAUSE_LENGTH = 500


class _UnsendableError(Exception):
    """It becomes a dead letter."""


class _SuppressedError(Exception):
    """Nothing is to be sent, and that is no failure."""


@dataclass
class Preparation:
    channels: Mapping[str, Channel]
    contents: Contents
    addressees: Addressees
    cancellation: Cancellation
    templates: Templates
    capacity: Capacity
    limits: Limits
    digests: DigestContent
    time_zone: str

    async def prepare(self, current: Try) -> Status | None:
        """None if the try goes on."""
        claim, notification = current.claim, current.claim.notification
        try:
            wait = (
                await self._fetch_content(claim) if notification.broadcast or notification.sensitive else None
            )
            if not wait and notification.to and current.is_first:
                wait = await self._update_contacts(claim)
            if not (wait or notification.contacts):
                raise _SuppressedError(_why_no_contact(notification))
            if not wait:
                note_quiet_hours(claim, self.time_zone)
                wait = await self._make_content(current)
        except StoreUnavailableError as error:
            wait = wait_after(error)
        except _SuppressedError as error:
            current.cause = str(error)
            # A replay that can send nothing must leave a dead letter again.
            return Status.FAILED if claim.epoch else Status.SUPPRESSED
        except _UnsendableError as error:
            current.cause = printable(str(error), _MAX_CAUSE_LENGTH)
            return Status.FAILED
        if wait:
            current.waits += (wait,)
            return Status.QUEUED
        if notification.to:
            self._check_channels(claim)
        return None

    async def _fetch_content(self, claim: Claim) -> Wait | None:
        notification = claim.notification
        if notification.sensitive:
            content = await self.contents.sensitive(claim.key)
        elif shared := await self.contents.of_broadcast(claim.key):
            if shared.state is BroadcastState.PAUSED:
                return Wait(WaitCause.BROADCAST, backoff(claim), paused_name(claim.key))
            if shared.state is BroadcastState.CANCELLED:
                await self.cancellation.stop([claim.key])
                return REQUEUE
            content = shared.content
        else:
            content = None
        if content is None:
            raise _UnsendableError("its content has been wiped")
        vars(notification).update(content)
        return None

    async def _update_contacts(self, claim: Claim) -> Wait | None:
        """If they have changed, the next claim finds them stored, with their suppressions."""
        notification, recipient = claim.notification, claim.notification.recipient
        wanted = recipient.contacts_on(notification.wanted_channels) if recipient else ()
        had = {(contact.type, contact.value) for contact in notification.contacts}
        has = {(contact.type, contact.value) for contact in wanted}
        if has == had:
            return None
        if not all(channel in self.channels for channel, _ in has):
            return wait_after(StoreFaultError())  # a newer version's
        contacts = contacts_of(notification)
        # Attempts name contacts by their place, and there may be some after the first claim.
        if claim.number > 1:
            known = {self.channels[each.type].address_hash(each.value) for each in notification.contacts}
            if not (
                added := [new for new, each in zip(contacts, wanted, strict=True) if each.hash not in known]
            ):
                return None
            contacts = [*notification.contacts, *added]
        is_apart = notification.broadcast or notification.sensitive
        stored = (notification.without_content() if is_apart else notification).model_copy(
            update={"contacts": contacts}
        )
        hashed = notification.model_copy(update={"contacts": contacts})
        await self.addressees.amend(claim, stored.to_json(), address_hashes_of(hashed, self.channels))
        return REQUEUE

    async def _make_content(self, current: Try) -> Wait | None:
        """Only if a call is to be made now. The first such try counts toward the category's limit."""
        claim, notification = current.claim, current.claim.notification
        recipient, limit = notification.recipient, None if current.was_called else notification.rules.limit
        if not (limit or notification.is_digest or notification.needs_rendering):
            return None
        if not (due := self._channels_due(current)):
            return None
        if notification.is_digest:
            has_been_sent = any(each.parts_sent for each in current.progress)
            if not await self.digests.prepare(claim, has_been_sent=has_been_sent):
                raise _SuppressedError("each of its items has expired, been cancelled or gone by itself")
        category = notification.category or ""
        if limit and recipient and not await self.limits.allows(claim.key, recipient.key, category, limit):
            raise _SuppressedError(f"the recipient has reached the limit of {limit} for `{category}`")
        return await self._render(claim, due) if notification.needs_rendering else None

    def _channels_due(self, current: Try) -> list[str]:
        claim, notification = current.claim, current.claim.notification
        return [
            contact.type
            for contact, progress in zip(notification.contacts, current.progress, strict=True)
            if (progress.status is Status.QUEUED or progress.copies)
            and not (
                claim.suppressed
                and self.channels[contact.type].address_hash(contact.value) in claim.suppressed
            )
            and not (notification.to and why_unwanted(notification, contact))
            and not is_held(claim, contact.type)
        ]

    async def _render(self, claim: Claim, due: list[str]) -> Wait | None:
        notification = claim.notification
        body = await self.templates.pinned(claim.client, notification)
        room = Rendering(claim, 2 * len(body.body))
        try:
            if wait := await self.capacity.reserve(room):
                return wait
            # Its broadcast may have been paused or cancelled while a large one waited for room.
            if notification.broadcast and room.units > 1 and (wait := await self._fetch_content(claim)):
                return wait
            claim.size += room.size
            await self.templates.render_pinned(claim.client, notification, body, list(dict.fromkeys(due)))
        except InvalidInputError as error:
            # The cause may quote the data.
            cause = "its data does not suit its template" if notification.sensitive else str(error)
            raise _UnsendableError(cause) from None
        finally:
            self.capacity.release(room, was_made=False)
        return None

    def _check_channels(self, claim: Claim) -> None:
        """The recipient may have a channel, or data, that was not checked at acceptance."""
        for contact in claim.notification.contacts:
            try:
                channel = self.channels[contact.type]
                # One that is held has not been rendered.
                if not (channel.unconfigured(contact.value) or is_held(claim, contact.type)):
                    check_channel(claim.notification, channel)
            except InvalidInputError as error:
                # A setting is the provider's to report, so that it is retried.
                if PREFIX not in str(error):
                    claim.unfit = {**claim.unfit, contact.type: str(error)}


def _why_no_contact(notification: Notification) -> str:
    if not notification.recipient:
        return "the recipient has been deleted"
    channels = notification.wanted_channels
    return f"the recipient has no contact{f' for {" or ".join(channels)}' if channels else ''}"
