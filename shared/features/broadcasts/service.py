"""Accepts, shows, pauses and cancels broadcasts."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from shared.channels.base import Channel
from shared.delivery.throttling.rates import RateLimits
from shared.features.broadcasts.expander import Expander
from shared.features.broadcasts.model import BroadcastView, DryRun, NewBroadcast, read_broadcast
from shared.features.broadcasts.store import Audience, BroadcastStore, NewRow, Stored
from shared.features.capacity.threads import in_thread
from shared.features.categories.service import Categories
from shared.features.digests.rules import series_of
from shared.features.notifications.addressing import take_strategy
from shared.features.notifications.contents import STATE_LIFE
from shared.features.notifications.rows import Submitter, flow_of
from shared.features.notifications.validate import check_channel, take_idempotency_key
from shared.features.recipients.store import RecipientStore
from shared.features.recipients.topics import unknown_recipients
from shared.features.templates.service import Templates
from shared.lifecycle.attachments import files_of
from shared.lifecycle.expansion import Expansion
from shared.lifecycle.flow import Source, shared_topic
from shared.lifecycle.states import UNFINISHED, Status
from shared.model.broadcast import BroadcastState
from shared.model.errors import (
    ConflictError,
    InvalidInputError,
    NotFoundError,
    OverRateError,
    StoreUnavailableError,
)
from shared.model.keys import created_at, new_broadcast_key
from shared.model.notification import Notification
from shared.model.recipient import Recipient
from shared.model.repeats import fingerprint_of
from shared.model.views import Page

#: Expanded before the answer, so that a small broadcast waits for nothing.
_FIRST_PAGE = 100
#: Stands for each recipient in the trial render.
_ANYONE = Recipient("anyone", "", 0)


@dataclass
class Broadcasts:
    store: BroadcastStore
    expander: Expander
    expansion: Expansion
    recipients: RecipientStore
    categories: Categories
    templates: Templates
    rates: RateLimits
    channels: Mapping[str, Channel]
    lanes: Collection[str]

    async def accept(
        self, raw: Any, submitter: Submitter, idempotency_key: str | None = None
    ) -> BroadcastView:
        """It counts as one toward its client's rate."""
        client = submitter.client.name
        new, request_hash = await in_thread(client, self._read, raw, idempotency_key)
        notification, key = new.notification, new_broadcast_key()
        if notification.id and (repeat := await self._repeat(client, notification.id, request_hash)):
            return repeat
        allowed, retry_after = await self.rates.allow(submitter.client, 1)
        if not allowed:
            raise OverRateError(retry_after)
        notification.broadcast = broadcast_id = notification.id or key
        await self._check(client, new)
        audience = Audience(new.topics, new.named, new.excluded, notification.wanted_channels)
        row = _row_of(key, notification, submitter, request_hash)
        if not await self.store.insert(row, audience, files_of(client, notification)):
            if repeat := await self._repeat(client, broadcast_id, request_hash):
                return repeat
            raise StoreUnavailableError("An older broadcast with this id was being deleted")
        with suppress(StoreUnavailableError):
            if await self.expander.expand(key, _FIRST_PAGE) == _FIRST_PAGE:
                self.expander.wake()
            return await self._view(await self._find(client, broadcast_id), may_count=False)
        # It is committed. After a 503 its sender would post it again.
        starts_at = max(filter(None, (created_at(key), notification.send_at)))
        return BroadcastView(
            id=broadcast_id,
            state=BroadcastState.RUNNING if starts_at == created_at(key) else BroadcastState.SCHEDULED,
            created_at=created_at(key),
            starts_at=starts_at,
            topics=new.topics,
            total=None,
            counts=dict.fromkeys(Status, 0),
        )

    async def dry_run(self, raw: Any, client: str) -> DryRun:
        """Refuses what `accept` would, and stores nothing."""
        new, request_hash = await in_thread(client, self._read, raw, None)
        if new.notification.id and await self._repeat(client, new.notification.id, request_hash):
            return DryRun(total=0, repeated=True)
        new.notification.broadcast = new.notification.id or new_broadcast_key()
        await self._check(client, new)
        total = await self.store.count_present(client, new.topics, new.named, new.excluded)
        return DryRun(total=total, repeated=False)

    async def get(self, client: str, broadcast_id: str) -> BroadcastView:
        return await self._view(await self._find(client, broadcast_id))

    async def page(self, client: str, before: str | None, limit: int) -> Page[BroadcastView]:
        found = await self.store.page(client, before, limit + 1)
        items = [await self._view(each) for each in found[:limit]]
        return Page(items=items, next_cursor=found[limit - 1].key if len(found) > limit else None)

    async def pause(self, client: str, broadcast_id: str) -> BroadcastView:
        await self._set_state(client, broadcast_id, BroadcastState.PAUSED)
        return await self.get(client, broadcast_id)

    async def resume(self, client: str, broadcast_id: str) -> BroadcastView:
        stored = await self._set_state(client, broadcast_id, BroadcastState.RUNNING)
        if stored.state is BroadcastState.PAUSED:
            # Until then a worker may take it for paused. What is parked even later comes back by its own timer.
            await asyncio.sleep(2 * STATE_LIFE)
        await self.expansion.release(stored.key)
        self.expander.wake()
        return await self.get(client, broadcast_id)

    async def cancel(self, client: str, broadcast_id: str) -> BroadcastView:
        """Safe to repeat. What is being sent at that moment may still arrive."""
        stored = await self._find(client, broadcast_id)
        view = await self._view(stored, may_count=False)
        is_over = view.state is BroadcastState.FINISHED and not view.counts[Status.FAILED]
        if is_over and not await self.expansion.revocable_keys(stored.key):
            raise ConflictError("It has already finished")
        await self.store.set_state(stored.key, BroadcastState.CANCELLED)
        await asyncio.shield(self.expander.sweep(stored.key))
        return await self.get(client, broadcast_id)

    def _read(self, raw: Any, idempotency_key: str | None) -> tuple[NewBroadcast, str]:
        new = read_broadcast(raw, self.channels, self.lanes)
        take_idempotency_key(new.notification, idempotency_key)
        return new, fingerprint_of(new.notification.to_json(), repr(new[1:]))

    async def _check(self, client: str, new: NewBroadcast) -> None:
        """Also pins its template, or makes its text from its HTML."""
        notification = new.notification
        if notification.category:
            notification.rules = await self.categories.rules((client, notification.category))
        if notification.rules.sensitive:
            raise InvalidInputError.of(
                "category", "is sensitive, and a broadcast's content is shared and kept"
            )
        take_strategy(notification)
        if unknown := await self.recipients.unknown(client, new.named):
            raise unknown_recipients(unknown, "to")
        trial = notification.model_copy(update={"recipient": _ANYONE})
        if trial.needs_rendering:
            await self.templates.render(client, trial)
        # Unless channels are named, content that does not fit one fails only the people who have it.
        email = () if self.channels["email"].unconfigured("") else ("email",)
        for name in notification.wanted_channels or email:
            if cause := self.channels[name].unconfigured("://"):
                raise InvalidInputError.of("channels", cause)
            check_channel(trial, self.channels[name])
        unrendered = {"subject", "message", "html", "wordings"} if notification.template else set()
        for field in Notification.model_fields.keys() - unrendered:
            setattr(notification, field, getattr(trial, field))

    async def _repeat(self, client: str, broadcast_id: str, request_hash: str) -> BroadcastView | None:
        if not (stored := await self.store.find(client, broadcast_id)):
            return None
        if stored.request_hash != request_hash:
            raise ConflictError("This id has been used for a broadcast with other content")
        return (await self._view(stored, may_count=False)).model_copy(update={"repeated": True})

    async def _find(self, client: str, broadcast_id: str) -> Stored:
        if stored := await self.store.find(client, broadcast_id):
            return stored
        raise NotFoundError("There is no broadcast with this id")

    async def _set_state(self, client: str, broadcast_id: str, state: BroadcastState) -> Stored:
        """Returns it as it was."""
        stored = await self._find(client, broadcast_id)
        if not await self.store.set_state(stored.key, state):
            raise ConflictError("It has been cancelled")
        return stored

    async def _view(self, stored: Stored, *, may_count: bool = True) -> BroadcastView:
        state, total, is_cancelled = stored.state, stored.total, stored.state is BroadcastState.CANCELLED
        if total is None and may_count and (stored.has_started or is_cancelled):
            total = await self.store.count_audience(stored.key)
        expanded, counts = await self.store.counts(stored.key)
        if total is not None:
            total = max(total, expanded)
            counts[Status.CANCELLED if is_cancelled else Status.QUEUED] += total - expanded
        if stored.is_expanded and not is_cancelled and not any(counts[status] for status in UNFINISHED):
            state = BroadcastState.FINISHED
        elif state is BroadcastState.RUNNING and not stored.has_started:
            state = BroadcastState.SCHEDULED
        return BroadcastView(
            id=stored.id,
            state=state,
            created_at=created_at(stored.key),
            starts_at=stored.starts_at,
            topics=stored.topics,
            total=total,
            counts=counts,
        )


def _row_of(key: str, notification: Notification, submitter: Submitter, request_hash: str) -> NewRow:
    flow = flow_of(notification, submitter._replace(source=Source.BROADCAST), shared_topic(key))
    common = notification.without_content().model_dump_json(exclude_none=True, exclude={"id", "contacts"})
    return NewRow(
        key,
        submitter.client.name,
        notification.broadcast or key,
        notification.send_at,
        notification.expires_at,
        flow,
        flow.lane,
        notification.correlation_id,
        notification.category,
        notification.callback_url or submitter.client.callback_url,
        submitter.traceparent,
        request_hash,
        # Each notification's body is its own fields and then these.
        common[1:-1],
        notification.to_json().decode(),
        series_of(notification),
    )
