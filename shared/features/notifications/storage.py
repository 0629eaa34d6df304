"""Commits notifications with their outbox entries, then publishes them or sends them inline."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass

from shared.delivery.dispatch import Dispatcher
from shared.features.notifications.addressing import NEXT_ROUND, Addressing
from shared.features.notifications.inline import Accepted, InlineSender
from shared.features.notifications.rows import Rows, Submitter, message_of
from shared.features.recipients.devices import Devices
from shared.lifecycle.acceptance import Acceptance, NewRow
from shared.lifecycle.states import Phase
from shared.model.errors import (
    ConflictError,
    InvalidInputError,
    OverRateError,
    StoreUnavailableError,
)
from shared.model.notification import Notification
from shared.model.recipient import READ_LIFE
from shared.model.repeats import same_request
from shared.telemetry.metrics import Metrics

Rejection = InvalidInputError | ConflictError | OverRateError | StoreUnavailableError
Answer = Accepted | Rejection

#: Counting a contact, with its index entries, as 1,000.
_BULK_BYTES = 64 * 1024


@dataclass
class Storage:
    acceptance: Acceptance
    #: For many or large rows. It has statements of its own, so that a small notification never waits for them.
    bulk_acceptance: Acceptance
    dispatcher: Dispatcher
    inline: InlineSender
    rows: Rows
    addressing: Addressing
    devices: Devices
    metrics: Metrics

    async def store(
        self, notifications: Sequence[Notification], submitter: Submitter, answers: dict[int, Answer]
    ) -> None:
        """Answers each that has no answer yet."""
        started = time.monotonic()
        acceptance = self.bulk_acceptance if _is_bulk(notifications) else self.acceptance
        offered = [
            (position, row, acceptance.insert(row))
            for position, notification in enumerate(notifications)
            if position not in answers
            for row in [self._admitted(self.rows.new(notification, submitter))]
        ]
        messages = []
        later: dict[int, Awaitable[Answer]] = {}
        for position, row, insertion in offered:
            try:
                inserted = await insertion
            except StoreUnavailableError as error:
                answers[position] = error
                continue
            if inserted is None:
                # If it is no repeat, its recipient has changed since it was read, or the older one has just gone.
                pruned = StoreUnavailableError("An older notification with this id was being deleted")
                otherwise = NEXT_ROUND if row.changed else pruned
                later[position] = asyncio.create_task(
                    self.answer_repeat(row, notifications[position], otherwise)
                )
                continue
            self.metrics.accepted("immediate" if inserted.phase is Phase.CLAIMED else "deferred").inc()
            answers[position] = Accepted(inserted.status)
            if inserted.phase is Phase.READY and row.due_in:
                messages.append(message_of(row))
            elif inserted.phase is Phase.READY:
                self.dispatcher.wake()
            elif inserted.phase is Phase.CLAIMED and submitter.is_listening:
                notification = notifications[position]
                later[position] = self.inline.send(
                    notification, row, inserted, started, submitter.is_listening
                )
        is_late = submitter.addressed_at and time.monotonic() - submitter.addressed_at > READ_LIFE
        if messages:
            await self.dispatcher.offer(submitter.client.name, messages)
        if is_late:
            await self.addressing.check_again(
                submitter.client.name, (notifications[n] for n, _, _ in offered)
            )
        for position, answer in later.items():
            answers[position] = await answer
        for position, _, _ in offered:
            if (change := notifications[position].change) and isinstance(answers[position], Accepted):
                await self.devices.take_from_others_or_later(submitter.client.name, change.contacts)

    def _admitted(self, row: NewRow) -> NewRow:
        """One that is not to be published at once is due at once, for the dispatcher."""
        if row.is_inline or (
            not (row.send_at or row.item) and self.dispatcher.admit(row.flow, len(row.body))
        ):
            return row
        return row._replace(due_in=0.0)

    async def answer_repeat(self, row: NewRow, notification: Notification, otherwise: Rejection) -> Answer:
        try:
            existing = await self.acceptance.find(row)
        except StoreUnavailableError as error:
            return error
        if existing is None:
            return otherwise
        body = notification.to_json() if row.sensitive_body else row.body
        if not same_request(existing.body, existing.format, body, self.rows.secret_keys):
            return ConflictError("This id has been used for a notification with other content")
        return Accepted(existing.status, existing.error, repeated=True)


def _is_bulk(notifications: Sequence[Notification]) -> bool:
    size = 0
    for each in notifications:
        size += len(each.message) + len(each.html or "") + each.attachment_bytes + 1000 * len(each.contacts)
    return size > _BULK_BYTES
