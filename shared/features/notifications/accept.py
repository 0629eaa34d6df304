"""Accepts notifications: checks the client's rate, addresses them, and has them rendered and stored."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from shared.delivery.throttling.rates import RateLimits
from shared.features.notifications.addressing import NEXT_ROUND, Addressing
from shared.features.notifications.inline import Accepted
from shared.features.notifications.rendering import Renderer
from shared.features.notifications.rows import Submitter
from shared.features.notifications.storage import Answer, Storage
from shared.features.notifications.store import Lookup
from shared.features.templates.sandbox import Budget
from shared.model.errors import (
    NotRenderedError,
    OverRateError,
    StoreFaultError,
    StoreUnavailableError,
)
from shared.model.notification import Notification
from shared.telemetry.traces import Tracer


def is_outage(answer: object) -> bool:
    return isinstance(answer, StoreUnavailableError) and not isinstance(
        answer, NotRenderedError | StoreFaultError
    )


@dataclass
class Acceptor:
    lookup: Lookup
    rates: RateLimits
    addressing: Addressing
    renderer: Renderer
    storage: Storage
    tracer: Tracer

    async def accept(
        self, notifications: Sequence[Notification], submitter: Submitter, budget: Budget | None = None
    ) -> list[Answer]:
        """One answer for each, in order. They must have passed `validate`. One without an id is given one.

        The calls for one request share a `budget`.
        """
        with self.tracer.span("accept", "server", submitter.traceparent) as span:
            if span.traceparent is not submitter.traceparent:
                submitter = submitter._replace(traceparent=span.traceparent)
            answers: dict[int, Answer] = {}
            try:
                if submitter.client.rate:
                    await self._refuse_over_rate(notifications, submitter, answers)
            except StoreUnavailableError as error:
                return [error] * len(notifications)
            while len(answers) < len(notifications):
                await self._accept_round(notifications, submitter, answers, budget)
                answers = {n: answer for n, answer in answers.items() if answer is not NEXT_ROUND}
            return [answers[position] for position in range(len(notifications))]

    async def accept_one(self, notification: Notification, submitter: Submitter) -> Accepted:
        """Raises its rejection."""
        [answer] = await self.accept([notification], submitter)
        if not isinstance(answer, Accepted):
            raise answer
        return answer

    async def _accept_round(
        self,
        notifications: Sequence[Notification],
        submitter: Submitter,
        answers: dict[int, Answer],
        budget: Budget | None,
    ) -> None:
        """Answers each that has no answer yet, if only with NEXT_ROUND."""
        if any(each.to or each.category or each.sensitive for each in notifications):
            submitter = submitter._replace(addressed_at=time.monotonic())
            try:
                await self._address(notifications, submitter, answers)
            except StoreUnavailableError as error:
                answers.update({n: error for n in range(len(notifications)) if n not in answers})
                return
        if not any(notification.needs_rendering for notification in notifications):
            await self.storage.store(notifications, submitter, answers)
        else:
            await self.renderer.render_and_store(notifications, submitter, answers, budget or Budget())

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

    async def _address(
        self, notifications: Sequence[Notification], submitter: Submitter, answers: dict[int, Answer]
    ) -> None:
        client = submitter.client.name
        pending = {n: each for n, each in enumerate(notifications) if n not in answers}
        found = await self.addressing.address(client, list(pending.values()))
        errors = {n: error for n, error in zip(pending, found, strict=True) if error}
        ready = {n: each for n, each in pending.items() if n not in errors and not each.needs_rendering}
        answers.update({n: errors.pop(n) for n in list(errors) if errors[n] is NEXT_ROUND})
        errors |= await self.renderer.check_part(client, ready)
        if errors:
            # It may be the repeat of one that was accepted before its recipient or its category changed.
            rows = {n: self.storage.rows.new(pending[n], submitter) for n in errors}
            repeats = (self.storage.answer_repeat(rows[n], pending[n], error) for n, error in errors.items())
            answers.update(zip(errors, await asyncio.gather(*repeats), strict=True))
