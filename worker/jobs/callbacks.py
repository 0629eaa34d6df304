"""Turns final statuses and receipts into webhook notifications, which then travel like any other."""

import asyncio
from collections.abc import Container
from dataclasses import dataclass

from shared.features.notifications.accept import Acceptor
from shared.features.notifications.callbacks import Callback, CallbackStore
from shared.features.notifications.rows import Submitter
from shared.features.preferences.service import PreferenceService
from shared.features.recipients.store import PREFERENCES_CHANGED
from shared.lifecycle.digest_items import UPDATE_ITEMS, DigestItems
from shared.lifecycle.flow import Source
from shared.model.client import Client
from shared.model.errors import StoreUnavailableError
from shared.model.notification import Contact, Notification


@dataclass
class Callbacks:
    store: CallbackStore
    acceptor: Acceptor
    lanes: Container[str | None]
    default_client: Client
    preferences: PreferenceService
    digest_items: DigestItems

    async def accept_due(self, limit: int) -> int:
        due = await self.store.take(limit)
        # A digest's id is its key. Its items get its status, and so their own callbacks.
        if digests := [
            each.notification_id for each in due if each.url == UPDATE_ITEMS and each.notification_id
        ]:
            await self.digest_items.follow(digests)
        if due:
            stored = await asyncio.gather(*map(self._accept, due))
            await self.store.clear([callback.id for callback, done in zip(due, stored, strict=True) if done])
        return len(due)

    async def _accept(self, callback: Callback) -> bool:
        url, about = callback.url, {"id": callback.notification_id, "correlationId": callback.correlation_id}
        if callback.event == PREFERENCES_CHANGED:
            url = self.default_client.callback_url if callback.client == self.default_client.name else url
            if not (
                url and (event := await self.preferences.event(callback.client, callback.detail["recipient"]))
            ):
                return True
            about = event
        if not url:
            return True
        notification = Notification.model_construct(
            # The event's own id, so that a worker that dies here causes no second callback.
            id=f"callback-{callback.id}",
            contacts=[Contact(type="webhook", value=url)],
            message=callback.event,
            event=callback.event,
            data={**about, "at": callback.at.isoformat(), **callback.detail},
            lane=callback.lane if callback.lane in self.lanes else None,
        )
        [answer] = await self.acceptor.accept(
            [notification], Submitter(Client(callback.client), callback.traceparent, source=Source.CALLBACK)
        )
        return not isinstance(answer, StoreUnavailableError)
