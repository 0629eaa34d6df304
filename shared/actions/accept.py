"""Accepts notifications: commits each with its outbox mark, then publishes it or sends it inline."""

import asyncio
import time
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass

from shared.actions.dispatch import Dispatcher
from shared.actions.inline import Accepted, InlineSender
from shared.actions.rows import Origin, copy_of, new_row
from shared.actions.templates.service import Templates
from shared.actions.validate import check_content
from shared.channels.base import Channel
from shared.delivery.rates import RateLimits
from shared.model.errors import ConflictError, InvalidInputError, OverRateError, StoreUnavailableError
from shared.model.notification import Notification
from shared.model.repeats import same_request
from shared.model.work import Phase
from shared.store.intake import Intake, NewRow
from shared.telemetry.metrics import Metrics
from shared.telemetry.traces import Tracer

Refusal = InvalidInputError | ConflictError | OverRateError | StoreUnavailableError
Answer = Accepted | Refusal


@dataclass
class Acceptor:
    channels: Mapping[str, Channel]
    intake: Intake
    rates: RateLimits
    templates: Templates
    dispatcher: Dispatcher
    inline: InlineSender
    lease: float
    metrics: Metrics
    tracer: Tracer

    async def accept(self, notifications: Sequence[Notification], origin: Origin) -> list[Answer]:
        """One answer for each, in order. They must have passed `validate`. One without an id is given one."""
        with self.tracer.span("accept", "server", origin.traceparent) as span:
            if span.traceparent is not origin.traceparent:
                origin = origin._replace(traceparent=span.traceparent)
            answers: dict[int, Answer] = {}
            try:
                if origin.client.rate:
                    await self._refuse_over_rate(notifications, origin, answers)
                if any(notification.template for notification in notifications):
                    await self._render(notifications, origin, answers)
            except StoreUnavailableError as error:
                return [error] * len(notifications)
            await self._store(notifications, origin, answers)
            return [answers[position] for position in range(len(notifications))]

    async def accept_one(self, notification: Notification, origin: Origin) -> Accepted:
        """Raises its refusal."""
        [answer] = await self.accept([notification], origin)
        if not isinstance(answer, Accepted):
            raise answer
        return answer

    async def _refuse_over_rate(
        self, notifications: Sequence[Notification], origin: Origin, answers: dict[int, Answer]
    ) -> None:
        allowed, retry_after = await self.rates.allow(origin.client, len(notifications))
        answers.update(dict.fromkeys(range(allowed, len(notifications)), OverRateError(retry_after)))

    async def _render(
        self, notifications: Sequence[Notification], origin: Origin, answers: dict[int, Answer]
    ) -> None:
        templated = {n: each for n, each in enumerate(notifications) if each.template and n not in answers}
        errors = await self.templates.render(origin.client.name, list(templated.values()))
        failed = {}
        for (position, notification), error in zip(templated.items(), errors, strict=True):
            try:
                check_content(notification, self.channels)
                fault = error
            except InvalidInputError as refusal:
                fault = error or refusal
            if fault:
                # It may be the repeat of one that was accepted before its template changed.
                row = new_row(notification, origin, self.channels, self.lease)
                failed[position] = self._answer_repeat(row, otherwise=fault)
        answers.update(zip(failed, await asyncio.gather(*failed.values()), strict=True))

    async def _store(
        self, notifications: Sequence[Notification], origin: Origin, answers: dict[int, Answer]
    ) -> None:
        deadline = time.monotonic() + self.lease
        offered = [
            (position, row, self.intake.insert(row))
            for position, notification in enumerate(notifications)
            if position not in answers
            for row in [new_row(notification, origin, self.channels, self.lease)]
        ]
        copies = []
        later: dict[int, Awaitable[Answer]] = {}
        for position, row, insertion in offered:
            try:
                suppressed = await insertion
            except StoreUnavailableError as error:
                answers[position] = error
                continue
            if suppressed is None:
                pruned = StoreUnavailableError("An older notification with this id was being deleted")
                later[position] = asyncio.create_task(self._answer_repeat(row, otherwise=pruned))
                continue
            self.metrics.accepted("immediate" if row.phase is Phase.CLAIMED else "deferred").inc()
            answers[position] = Accepted(row.status)
            if row.phase is Phase.READY:
                copies.append(copy_of(row))
            elif row.phase is Phase.CLAIMED and origin.is_listening:
                notification = notifications[position]
                later[position] = self.inline.send(
                    notification, row, suppressed, deadline, origin.is_listening
                )
        if copies:
            await self.dispatcher.offer(copies)
        for position, answer in later.items():
            answers[position] = await answer

    async def _answer_repeat(self, row: NewRow, otherwise: Refusal) -> Answer:
        try:
            existing = await self.intake.find(row)
        except StoreUnavailableError as error:
            return error
        if existing is None:
            return otherwise
        if not same_request(existing.body, existing.format, row.body):
            return ConflictError("This id has been used for a notification with other content")
        return Accepted(existing.status, existing.error, repeated=True)
