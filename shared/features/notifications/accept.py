"""Accepts notifications: commits each with its outbox entry, then publishes it or sends it inline."""

import asyncio
import time
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from shared.channels.base import Channel
from shared.delivery.dispatch import Dispatcher
from shared.delivery.throttling.rates import RateLimits
from shared.features.capacity.shares import Shares
from shared.features.capacity.threads import in_thread
from shared.features.notifications.addressing import NEXT_ROUND, Addressing
from shared.features.notifications.inline import Accepted, InlineSender
from shared.features.notifications.rows import Rows, Submitter, message_of
from shared.features.notifications.store import Lookup
from shared.features.notifications.validate import check_content
from shared.features.recipients.devices import Devices
from shared.features.templates.sandbox import Budget
from shared.features.templates.service import Templates
from shared.lifecycle.acceptance import Acceptance, NewRow
from shared.lifecycle.flow import Source
from shared.lifecycle.states import Phase
from shared.model.errors import (
    ConflictError,
    InvalidInputError,
    NotRenderedError,
    OverRateError,
    StoreFaultError,
    StoreUnavailableError,
)
from shared.model.notification import Notification
from shared.model.recipient import READ_LIFE
from shared.model.repeats import same_request
from shared.telemetry.metrics import Metrics
from shared.telemetry.traces import Tracer

Rejection = InvalidInputError | ConflictError | OverRateError | StoreUnavailableError
Answer = Accepted | Rejection

#: Rendered text that inline sends may hold. Past it, an immediate notification is left to a worker.
MAX_INLINE_RENDERED_BYTES = 12 * 1024 * 1024
#: Counting a contact, with its index entries, as 1,000.
_BULK_BYTES = 64 * 1024
_MAX_STORED_RENDERING = 16 * 1024


def is_outage(answer: object) -> bool:
    return isinstance(answer, StoreUnavailableError) and not isinstance(
        answer, NotRenderedError | StoreFaultError
    )


@dataclass
class Acceptor:
    channels: Mapping[str, Channel]
    acceptance: Acceptance
    #: For many or large rows. It has statements of its own, so that a small notification never waits for them.
    bulk_acceptance: Acceptance
    lookup: Lookup
    rates: RateLimits
    templates: Templates
    dispatcher: Dispatcher
    inline: InlineSender
    rows: Rows
    addressing: Addressing
    devices: Devices
    metrics: Metrics
    tracer: Tracer
    _inline_rendered: Shares = field(default_factory=lambda: Shares(MAX_INLINE_RENDERED_BYTES))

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
            await self._store(notifications, submitter, answers)
        else:
            await self._render_and_store(notifications, submitter, answers, budget or Budget())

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
        errors |= await self._check_part(client, ready)
        if errors:
            # It may be the repeat of one that was accepted before its recipient or its category changed.
            rows = {n: self.rows.new(pending[n], submitter) for n in errors}
            repeats = (self._answer_repeat(rows[n], pending[n], error) for n, error in errors.items())
            answers.update(zip(errors, await asyncio.gather(*repeats), strict=True))

    async def _render_and_store(
        self,
        notifications: Sequence[Notification],
        submitter: Submitter,
        answers: dict[int, Answer],
        request: Budget,
    ) -> None:
        """Rendered text may be a thousand times the request, so each part is stored before the next is made."""
        client, budget = submitter.client.name, Budget(request.seconds)
        pending = {n: each for n, each in enumerate(notifications) if n not in answers}
        sending: list[asyncio.Task[None]] = []
        sending_ids: set[str] = set()
        try:
            while pending:
                if any(each.id in sending_ids for each in pending.values()):
                    # Of two items with one id, the first must be stored.
                    await asyncio.wait(sending)
                part = await self._render(pending, submitter, answers, budget)
                is_inline = submitter.is_listening and any(each.is_immediate for each in part.values())
                if is_inline and self._inline_rendered.fits(client, size := budget.held):
                    self._inline_rendered.add(client, size)
                    task = asyncio.create_task(self._store_part(part, notifications, submitter, answers))
                    task.add_done_callback(partial(self._end_inline, client, size))
                    sending.append(task)
                    sending_ids.update(each.id for each in part.values() if each.id)
                else:
                    await self._store_part(
                        part, notifications, submitter._replace(is_listening=None), answers
                    )
                del part
                self.templates.release(client, budget)
        except StoreUnavailableError as error:
            answers.update(dict.fromkeys(pending, error))
        finally:
            self.templates.release(client, budget)
            request.seconds = max(request.seconds, budget.seconds)
        for task in sending:
            await task

    def _end_inline(self, client: str, size: int, _: object) -> None:
        self._inline_rendered.remove(client, size)

    async def _render(
        self,
        pending: dict[int, Notification],
        submitter: Submitter,
        answers: dict[int, Answer],
        budget: Budget,
    ) -> dict[int, Notification]:
        """Takes the next part out of `pending`, and returns rendered copies of those in it that can be stored."""
        client = submitter.client.name
        # Copies are freed once they are stored, while the caller keeps the originals to the end.
        copies = (
            {n: pending[n].model_copy() for n in _until_id_is_reused(pending)}
            if len(pending) > 1
            else dict(pending)
        )
        errors = await self.templates.render_some(client, copies, budget)
        part = {n: copies[n] for n in sorted(errors)}
        invalid = await self._check_part(client, part)
        failed = {}
        for position, error in errors.items():
            original = pending.pop(position)
            if error := error or invalid.get(position):
                # It may be the repeat of one that was accepted before its template changed.
                row = self.rows.new(refused := part.pop(position), submitter)
                original.id = row.id
                failed[position] = self._answer_repeat(row, refused, error)
        if failed:
            answers.update(zip(failed, await asyncio.gather(*failed.values()), strict=True))
        for notification in part.values():
            if notification.template and (notification.to or _is_copy_of_large(notification, submitter)):
                # It is rendered again when it is sent.
                notification.message, notification.html, notification.wordings = "", None, None
        return part

    async def _check_part(self, client: str, part: dict[int, Notification]) -> dict[int, InvalidInputError]:
        if len(part) > 1 or any(each.cc or each.bcc for each in part.values()):
            return await in_thread(client, self._check, part)
        return self._check(part)

    def _check(self, part: dict[int, Notification]) -> dict[int, InvalidInputError]:
        invalid = {}
        for position, notification in part.items():
            try:
                check_content(notification, self.channels)
            except InvalidInputError as error:
                # Without the traceback, which would keep the rendered text in memory.
                invalid[position] = InvalidInputError(error.faults)
        return invalid

    async def _store_part(
        self,
        part: dict[int, Notification],
        originals: Sequence[Notification],
        submitter: Submitter,
        answers: dict[int, Answer],
    ) -> None:
        stored: dict[int, Answer] = {}
        await self._store(list(part.values()), submitter, stored)
        for index, (position, notification) in enumerate(part.items()):
            answers[position], originals[position].id = stored[index], notification.id

    async def _store(
        self, notifications: Sequence[Notification], submitter: Submitter, answers: dict[int, Answer]
    ) -> None:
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
            if inserted is None and row.changed:
                later[position] = asyncio.create_task(
                    self._store_again(notifications[position], row, submitter)
                )
                continue
            if inserted is None:
                pruned = StoreUnavailableError("An older notification with this id was being deleted")
                later[position] = asyncio.create_task(
                    self._answer_repeat(row, notifications[position], pruned)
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
            await self.dispatcher.offer(messages)
        if is_late:
            await self.addressing.check_again(
                submitter.client.name, (notifications[n] for n, _, _ in offered)
            )
        for position, answer in later.items():
            answers[position] = await answer
        for position, _, _ in offered:
            if (change := notifications[position].change) and isinstance(answers[position], Accepted):
                await self.devices.take_from_others_or_later(submitter.client.name, change.contacts)

    async def _store_again(self, notification: Notification, row: NewRow, submitter: Submitter) -> Answer:
        """It is a repeat, or its recipient has changed since it was read."""
        overtaken = StoreUnavailableError()
        if (answer := await self._answer_repeat(row, notification, overtaken)) is not overtaken:
            return answer
        answers: dict[int, Answer] = {}
        try:
            await self._address([notification], submitter, answers)
        except StoreUnavailableError as error:
            return error
        await self._store([notification], submitter, answers)
        return answers[0]

    def _admitted(self, row: NewRow) -> NewRow:
        """One that is not to be published at once is due at once, for the dispatcher."""
        if row.is_inline or (
            not (row.send_at or row.item) and self.dispatcher.admit(row.flow, len(row.body))
        ):
            return row
        return row._replace(due_in=0.0)

    async def _answer_repeat(self, row: NewRow, notification: Notification, otherwise: Rejection) -> Answer:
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


def _is_copy_of_large(notification: Notification, submitter: Submitter) -> bool:
    """Whether it is one of an array, and far larger than its data, so that it is better not stored."""
    size = len(notification.message) + len(notification.html or "")
    return submitter.source is Source.ARRAY and size > _MAX_STORED_RENDERING


def _is_bulk(notifications: Sequence[Notification]) -> bool:
    size = 0
    for each in notifications:
        size += len(each.message) + len(each.html or "") + each.attachment_bytes + 1000 * len(each.contacts)
    return size > _BULK_BYTES


def _until_id_is_reused(pending: dict[int, Notification]) -> Iterator[int]:
    """Templates are rendered one after another, yet of two items with one id, the first must be stored."""
    sources: dict[str, tuple[str | None, bool]] = {}
    for position, each in pending.items():
        source = (each.template, each.needs_rendering)
        if each.id and sources.setdefault(each.id, source) != source:
            return
        yield position
