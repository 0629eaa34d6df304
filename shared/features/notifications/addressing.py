"""Gives a new notification what its recipient and its category say."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from shared.features.categories.service import Categories
from shared.features.recipients import changes
from shared.features.recipients.store import RecipientStore
from shared.features.recipients.topics import unknown_recipients
from shared.model.errors import ConflictError, InvalidInputError, StoreUnavailableError
from shared.model.intake import check_escalation
from shared.model.notification import Contact, Notification, Strategy
from shared.model.recipient import Recipient

SENSITIVE_LIFETIME = timedelta(hours=24)
#: In place of an answer: an earlier item or another request changes its recipient, so it is addressed again.
NEXT_ROUND = InvalidInputError.of("to", "is being changed")
_LATEST = datetime(9999, 1, 1, tzinfo=UTC)


@dataclass
class Addressing:
    recipients: RecipientStore
    categories: Categories
    has_secret_key: bool
    #: Takes a client and the id of a deleted recipient.
    erase_orphans: Callable[[str, str], Awaitable[None]]

    async def address(
        self, client: str, notifications: Sequence[Notification]
    ) -> list[InvalidInputError | None]:
        """A change to a recipient is only made in memory here, and may yet be refused or overtaken."""
        # All are asked for before any is awaited, so that they share statements.
        people = {each: self.recipients.get((client, each)) for each in {n.to for n in notifications} if each}
        rules = {
            each: self.categories.rules((client, each))
            for each in {n.category for n in notifications}
            if each
        }
        asked: list[asyncio.Future[Any]] = [*people.values(), *rules.values()]
        if asked:
            await (asked[0] if len(asked) == 1 else asyncio.gather(*asked))
        changed: set[str] = set()
        put_off: set[str] = set()
        errors: list[InvalidInputError | None] = []
        for notification in notifications:
            # Of two items with one id, the first must be stored.
            if notification.to in changed or (notification.id and notification.id in put_off):
                put_off.add(notification.id)
                errors.append(NEXT_ROUND)
                continue
            try:
                if notification.category:
                    notification.rules = rules[notification.category].result()
                if to := notification.to:
                    _give_recipient(notification, people[to].result())
                    if notification.changes_recipient:
                        changed.add(to)
                self._mark_sensitive(notification)
                errors.append(None)
            except InvalidInputError as error:
                errors.append(error.with_traceback(None))
        return errors

    async def check_again(self, client: str, stored: Iterable[Notification]) -> None:
        """For those committed so long after their recipients were read that a deletion may have missed them."""
        keys = {each.to: each.recipient.key for each in stored if each.to and each.recipient}
        # They are accepted in any case, and nothing is sent to a deleted recipient.
        with suppress(StoreUnavailableError, ConflictError):
            found = await asyncio.gather(*(self.recipients.get((client, each)) for each in keys))
            for (recipient_id, key), recipient in zip(keys.items(), found, strict=True):
                if not recipient or recipient.key != key:
                    await self.erase_orphans(client, recipient_id)

    def _mark_sensitive(self, notification: Notification) -> None:
        if not (notification.sensitive or notification.rules.sensitive):
            return
        if not self.has_secret_key:
            raise InvalidInputError.of("sensitive", "needs TIDINGS_SECRET_KEY, to recognise a repeat")
        notification.sensitive = True
        if not notification.expires_at:
            now = datetime.now(UTC)
            notification.expires_at = min(max(notification.send_at or now, now), _LATEST) + SENSITIVE_LIFETIME
            notification.default_expiry = True


def take_strategy(notification: Notification) -> None:
    if notification.rules.strategy and not notification.own_strategy:
        notification.strategy = Strategy(notification.rules.strategy)
    check_escalation(notification)


def contacts_of(notification: Notification) -> list[Contact]:
    """Those of its recipient's that it is to go to."""
    wanted = (
        notification.recipient.contacts_on(notification.wanted_channels) if notification.recipient else ()
    )
    return [Contact(type=each.type, value=each.value, name=each.name) for each in wanted]


def _give_recipient(notification: Notification, stored: Recipient | None) -> None:
    recipient = stored
    if notification.change:
        recipient = changes.next_version(stored, changes.changed(stored, notification.change))
    if recipient is None:
        raise unknown_recipients([notification.to or ""], "to")
    notification.recipient, notification.changes_recipient = recipient, recipient is not stored
    notification.contacts = contacts_of(notification)
    take_strategy(notification)
