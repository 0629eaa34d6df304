"""Accepts notifications: commits each with its outbox entry, then publishes it or sends it inline."""

import asyncio
import time
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass

from shared.channels.base import Channel
from shared.delivery.publish import OutboxPublisher
from shared.delivery.throttling.rates import RateLimits
from shared.features.notifications.inline import Accepted, InlineSender
from shared.features.notifications.rows import Submitter, message_of, new_row
from shared.features.notifications.store import Lookup
from shared.features.notifications.validate import check_content
from shared.features.templates.service import Templates
from shared.lifecycle.acceptance import Acceptance, NewRow
from shared.lifecycle.states import Phase
from shared.model.errors import ConflictError, InvalidInputError, OverRateError, StoreUnavailableError
from shared.model.notification import Notification
from shared.model.repeats import same_request
from shared.telemetry.metrics import Metrics
from shared.telemetry.traces import Tracer

Rejection = InvalidInputError | ConflictError | OverRateError | StoreUnavailableError
Answer = Accepted | Rejection


@dataclass
class Acceptor:
    channels: Mapping[str, Channel]
    acceptance: Acceptance
    lookup: Lookup
    rates: RateLimits
    templates: Templates
    outbox_publisher: OutboxPublisher
    inline: InlineSender
    lease: float
    metrics: Metrics
    tracer: Tracer

    async def accept(self, notifications: Sequence[Notification], submitter: Submitter) -> list[Answer]:
        """One answer for each, in order. They must have passed `validate`. One without an id is given one."""
        with self.tracer.span("accept", "server", submitter.traceparent) as span:
            if span.traceparent is not submitter.traceparent:
                submitter = submitter._replace(traceparent=span.traceparent)
            answers: dict[int, Answer] = {}
            try:
                if submitter.client.rate:
                    await self._refuse_over_rate(notifications, submitter, answers)
                if any(notification.template for notification in notifications):
                    await self._render(notifications, submitter, answers)
            except StoreUnavailableError as error:
                return [error] * len(notifications)
            await self._store(notifications, submitter, answers)
            return [answers[position] for position in range(len(notifications))]

    async def accept_one(self, notification: Notification, submitter: Submitter) -> Accepted:
        """Raises its rejection."""
        [answer] = await self.accept([notification], submitter)
        if not isinstance(answer, Accepted):
            raise answer
        return answer

    async def _refuse_over_rate(
        self, notifications: Sequence[Notification], submitter: Submitter, answers: dict[int, Answer]
    ) -> None:
        """A repeat stores nothing, so it is free."""
        ids = [notification.id for notification in notifications if notification.id]
        known = await self.lookup.statuses(submitter.client.name, ids) if ids else {}
        new: dict[str | int, list[int]] = {}
        for position, notification in enumerate(notifications):
            if notification.id not in known:
                new.setdefault(notification.id or position, []).append(position)
        allowed, retry_after = await self.rates.allow(submitter.client, len(new))
        for positions in list(new.values())[allowed:]:
            answers.update(dict.fromkeys(positions, OverRateError(retry_after)))

    async def _render(
        self, notifications: Sequence[Notification], submitter: Submitter, answers: dict[int, Answer]
    ) -> None:
        templated = {n: each for n, each in enumerate(notifications) if each.template and n not in answers}
        errors = await self.templates.render(submitter.client.name, list(templated.values()))
        failed = {}
        for (position, notification), error in zip(templated.items(), errors, strict=True):
            try:
                check_content(notification, self.channels)
            except InvalidInputError as invalid:
                error = error or invalid
            if error:
                # It may be the repeat of one that was accepted before its template changed.
                row = new_row(notification, submitter, self.channels, self.lease)
                failed[position] = self._answer_repeat(row, otherwise=error)
        answers.update(zip(failed, await asyncio.gather(*failed.values()), strict=True))

    async def _store(
        self, notifications: Sequence[Notification], submitter: Submitter, answers: dict[int, Answer]
    ) -> None:
        started = time.monotonic()
        offered = [
            (position, row, self.acceptance.insert(row))
            for position, notification in enumerate(notifications)
            if position not in answers
            for row in [new_row(notification, submitter, self.channels, self.lease)]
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
                pruned = StoreUnavailableError("An older notification with this id was being deleted")
                later[position] = asyncio.create_task(self._answer_repeat(row, otherwise=pruned))
                continue
            self.metrics.accepted("immediate" if inserted.phase is Phase.CLAIMED else "deferred").inc()
            answers[position] = Accepted(inserted.status)
            if inserted.phase is Phase.READY:
                messages.append(message_of(row))
            elif inserted.phase is Phase.CLAIMED and submitter.is_listening:
                notification = notifications[position]
                later[position] = self.inline.send(
                    notification, row, inserted, started, submitter.is_listening
                )
        if messages:
            await self.outbox_publisher.offer(messages)
        for position, answer in later.items():
            answers[position] = await answer

    async def _answer_repeat(self, row: NewRow, otherwise: Rejection) -> Answer:
        try:
            existing = await self.acceptance.find(row)
        except StoreUnavailableError as error:
            return error
        if existing is None:
            return otherwise
        if not same_request(existing.body, existing.format, row.body):
            return ConflictError("This id has been used for a notification with other content")
        return Accepted(existing.status, existing.error, repeated=True)
