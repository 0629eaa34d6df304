"""Renders and checks new notifications, a part at a time."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from shared.channels.base import Channel
from shared.features.capacity.shares import Shares
from shared.features.capacity.threads import in_thread
from shared.features.notifications.rows import Submitter
from shared.features.notifications.storage import Answer, Storage
from shared.features.notifications.validate import check_content
from shared.features.templates.sandbox import Budget
from shared.features.templates.service import Templates
from shared.lifecycle.flow import Source
from shared.model.errors import (
    InvalidInputError,
    StoreUnavailableError,
)
from shared.model.notification import Notification

#: Rendered text that inline sends may hold. Past it, an immediate notification is left to a worker.
MAX_INLINE_RENDERED_BYTES = 12 * 1024 * 1024
_MAX_STORED_RENDERING = 16 * 1024


@dataclass
class Renderer:
    channels: Mapping[str, Channel]
    templates: Templates
    storage: Storage
    _inline_rendered: Shares = field(default_factory=lambda: Shares(MAX_INLINE_RENDERED_BYTES))

    async def render_and_store(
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
        invalid = await self.check_part(client, part)
        failed = {}
        for position, error in errors.items():
            original = pending.pop(position)
            if error := error or invalid.get(position):
                # It may be the repeat of one that was accepted before its template changed.
                row = self.storage.rows.new(refused := part.pop(position), submitter)
                original.id = row.id
                failed[position] = self.storage.answer_repeat(row, refused, error)
        if failed:
            answers.update(zip(failed, await asyncio.gather(*failed.values()), strict=True))
        for notification in part.values():
            if notification.template and (notification.to or _is_copy_of_large(notification, submitter)):
                # It is rendered again when it is sent.
                notification.message, notification.html, notification.wordings = "", None, None
        return part

    async def check_part(self, client: str, part: dict[int, Notification]) -> dict[int, InvalidInputError]:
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
        await self.storage.store(list(part.values()), submitter, stored)
        for index, (position, notification) in enumerate(part.items()):
            answers[position], originals[position].id = stored[index], notification.id


def _is_copy_of_large(notification: Notification, submitter: Submitter) -> bool:
    """Whether it is one of an array, and far larger than its data, so that it is better not stored."""
    size = len(notification.message) + len(notification.html or "")
    return submitter.source is Source.ARRAY and size > _MAX_STORED_RENDERING


def _until_id_is_reused(pending: dict[int, Notification]) -> Iterator[int]:
    """Templates are rendered one after another, yet of two items with one id, the first must be stored."""
    sources: dict[str, tuple[str | None, bool]] = {}
    for position, each in pending.items():
        source = (each.template, each.needs_rendering)
        if each.id and sources.setdefault(each.id, source) != source:
            return
        yield position
