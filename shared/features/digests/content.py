"""Makes a digest's content from its items. It is made for each try and never stored, so an item can still drop out."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from shared.channels.base import Channel
from shared.features.capacity.shares import Shares
from shared.features.digests.plain_list import plain_lists
from shared.features.notifications.contents import Contents
from shared.features.templates.service import Templates
from shared.features.templates.variables import locale_of
from shared.lifecycle.digest_items import MAX_LISTED_BYTES, DigestItems, Listing
from shared.lifecycle.records import Claim
from shared.model import exact_json
from shared.model.broadcast import BroadcastState
from shared.model.errors import InvalidInputError
from shared.model.fields import printable
from shared.model.keys import created_at
from shared.model.notification import Notification, Wording, memory_for

#: A digest has these if all the items that it lists have the same.
_COMMON_FIELDS = ("url", "locale", "sender", "from_name", "reply_to", "webhook_type")
#: Counted for each digest that is being made, as its items may grow when they are rendered.
_LEAST_BYTES = 64 * 1024


class _ItemLeftError(Exception):
    """It has been taken out of the digest, so the list is read again."""


@dataclass
class DigestContent:
    items: DigestItems
    contents: Contents
    templates: Templates
    channels: Mapping[str, Channel]
    _room: Shares = field(default_factory=lambda: Shares(4 * MAX_LISTED_BYTES), init=False)

    async def prepare(self, claim: Claim, *, has_been_sent: bool) -> bool:
        """False if no item is left. Once any contact has had the digest, its items stay in it."""
        while True:
            if not has_been_sent:
                await self.items.drop_ended(claim.key)
            started, listing = time.monotonic(), await self.items.listing(claim.key)
            if listing.left_out and not has_been_sent:
                continue
            if not listing.total:
                return False
            try:
                cause = await self._fill_in(claim.client, claim.notification, listing, not has_been_sent)
            except _ItemLeftError:
                continue
            if cause:
                await self.items.note_template_failure(claim.key, printable(cause, 500))
            if listing.expires_in is not None and listing.expires_in > 0:
                claim.expires_by = min(claim.expires_by, started + listing.expires_in)
            claim.size += 2 * memory_for(exact_json.dumps(claim.notification.data).decode())
            return True

    async def show(self, client: str, key: str, digest: Notification) -> None:
        if (listing := await self.items.listing(key)).total:
            await self._fill_in(client, digest, listing, False)

    async def _fill_in(
        self, client: str, digest: Notification, listing: Listing, may_release: bool
    ) -> str | None:
        """Returns the cause if its template fails."""
        sizes = [size for size in accumulate(listing.sizes) if size <= MAX_LISTED_BYTES] or listing.sizes[:1]
        async with self._room.holding(client, max(sizes[-1], _LEAST_BYTES)):
            listed: list[tuple[str, Notification]] = []
            length = 0
            for key, body in (await self.items.bodies(listing.keys[: len(sizes)])).items():
                item = Notification.known_part_of(body)
                if not await self._fill_in_item(client, key, item, digest) and may_release:
                    await self.items.release(key)
                    raise _ItemLeftError
                listed.append((key, item))
                if (length := length + len(item.message)) > MAX_LISTED_BYTES:
                    break
            for name in _COMMON_FIELDS:
                if len(values := {getattr(item, name) for _, item in listed}) == 1:
                    setattr(digest, name, values.pop())
            digest.data = {"count": listing.total, "items": [_entry(key, item) for key, item in listed]}
            cause = await self._render(client, digest)
            await self._use_plain_list_where_needed(digest, digest.data["items"], listing.total)
            return cause

    async def _fill_in_item(self, client: str, key: str, item: Notification, digest: Notification) -> bool:
        """False if it cannot go now. By itself it then waits, or fails with the cause."""
        is_running = True
        if item.broadcast:
            if not (shared := await self.contents.of_broadcast(key)):
                return False
            vars(item).update(shared.content)
            is_running = shared.state is BroadcastState.RUNNING
        if item.needs_rendering:
            item.recipient = digest.recipient
            try:
                await self.templates.render_pinned(
                    client, item, await self.templates.pinned(client, item), [""]
                )
            except InvalidInputError:
                return False
        item.html = None
        return is_running

    async def _render(self, client: str, digest: Notification) -> str | None:
        digest.push_data = []
        if not (digest.rules.digest and (name := digest.rules.digest.template)):
            return None
        digest.template = name
        try:
            await self.templates.render(client, digest)
        except InvalidInputError as error:
            return str(error)
        return None if digest.message else "the recipient's data does not suit it"

    async def _use_plain_list_where_needed(self, digest: Notification, items: list[Any], total: int) -> None:
        subject = f"{digest.rules.label or digest.category} ({total})"
        if not digest.message:
            digest.subject, digest.message = (
                subject,
                next(plain_lists(items, total, locale_of(digest)), subject),
            )
        for name in {contact.type for contact in digest.contacts} & self.channels.keys():
            if self._fits(digest.worded_for(name), name):
                continue
            for text in plain_lists(items, total, locale_of(digest)):
                wording = Wording(subject=subject, message=text)
                if self._fits(digest.model_copy(update=dict(wording)), name):
                    digest.wordings = (digest.wordings or {}) | {name: wording}
                    break
                await asyncio.sleep(0)

    def _fits(self, worded: Notification, name: str) -> bool:
        """Other faults are left for the try to report."""
        try:
            if not self.channels[name].unconfigured(""):
                self.channels[name].check(worded)
        except InvalidInputError as error:
            return error.faults[0].field != "message"
        return True


def _entry(key: str, item: Notification) -> dict[str, Any]:
    fields = {name: getattr(item, name) for name in ("subject", "message", "url")}
    return {
        "id": item.id,
        "at": (item.send_at or created_at(key)).isoformat(),
        **fields,
        "data": item.data or {},
    }
