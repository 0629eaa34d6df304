"""The job that looks at each due series, and closes it, sends its first item, or looks again later."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass

from shared.features.categories.service import Categories
from shared.features.digests.rules import end_of_window, quiet_until
from shared.features.notifications.addressing import contacts_of
from shared.features.notifications.rows import Rows, Submitter
from shared.features.recipients.store import RecipientStore
from shared.lifecycle.acceptance import NewRow
from shared.lifecycle.digest_items import UPDATE_ITEMS
from shared.lifecycle.flow import Source
from shared.lifecycle.open_digests import Closing, NextLook, OpenDigests, Series
from shared.model.client import Client
from shared.model.notification import Notification


@dataclass
class DigestCloser:
    store: OpenDigests
    recipients: RecipientStore
    categories: Categories
    rows: Rows
    time_zone: str
    wake_dispatcher: Callable[[], None]

    async def step(self, limit: int) -> bool:
        """Whether any series was due."""
        due = await self.store.due(limit)
        waiting = [(series, series.key) for series in due if series.key]
        digests = await asyncio.gather(*(self._digest_for(series) for series, _ in waiting))
        closing, first, later = [], [], []
        for (series, key), digest in zip(waiting, digests, strict=True):
            recipient, rule = digest.recipient, digest.rules.digest
            zone = (recipient and recipient.time_zone) or self.time_zone
            closes_at = end_of_window(rule, series.opened_at, zone)
            quiet_end = recipient and quiet_until(digest, recipient, series.now, zone)
            first_is_due = rule and rule.first_at_once and not series.has_sent_first
            if closes_at <= series.now and not quiet_end:
                row = self._row_of(digest, series.client)
                closing.append((Closing(series.name, key, row.key), row))
            elif first_is_due and not quiet_end:
                first.append(NextLook(key, closes_at))
            else:
                next_look = quiet_end if quiet_end and (first_is_due or quiet_end > closes_at) else closes_at
                later += [NextLook(each, next_look) for each in series.due_keys]
        if first:
            await self.store.send_first(first)
        if closing:
            await self.store.close(closing)
        if first or closing:
            self.wake_dispatcher()
        if later:
            await self.store.put_off(later)
        if emptied := [each for series in due if not series.key for each in series.due_keys]:
            await self.store.discard(emptied)
        return bool(due)

    async def _digest_for(self, series: Series) -> Notification:
        fields = {"contacts": [], "to": series.recipient, "category": series.category, "isDigest": True}
        digest = Notification.known_part_of(json.dumps(json.loads(series.fields) | fields))
        digest.recipient, digest.rules = await asyncio.gather(
            self.recipients.get((series.client, series.recipient)),
            self.categories.rules((series.client, series.category)),
        )
        digest.contacts = contacts_of(digest)
        return digest

    def _row_of(self, digest: Notification, client: str) -> NewRow:
        row = self.rows.new(digest, Submitter(Client(client), source=Source.DIGEST))
        return row._replace(due_in=0.0, callback_url=UPDATE_ITEMS)
