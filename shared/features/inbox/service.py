"""Lists a recipient's items, and marks them as read or archived."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from weakref import WeakValueDictionary

from shared.features.inbox.model import (
    NEWEST,
    InboxChange,
    InboxItem,
    InboxPage,
    InboxQuery,
    ItemAndCount,
    ItemChange,
    ItemsChanged,
)
from shared.features.inbox.store import Found, InboxStore
from shared.features.notifications.seen import Seen
from shared.model.errors import NotFoundError

_PAGE = 1000
_NO_SUCH_ITEM = "This inbox has no item with that id"


class Inboxes:
    def __init__(self, store: InboxStore, seen: Seen, on_changed: Callable[[Iterable[str]], None]) -> None:
        self._store = store
        self._seen = seen
        self._on_changed = on_changed
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def page(self, inbox: str, query: InboxQuery) -> InboxPage:
        found = await self._store.page(inbox, query.archived, int(query.cursor or NEWEST), query.limit)
        return InboxPage(
            items=[item for _, item in found.items],
            next_cursor=str(found.items[-1][0]) if found.has_more else None,
            unread=found.unread,
        )

    async def all_items(self, inbox: str) -> AsyncIterator[InboxItem]:
        for archived in (False, True):
            before = NEWEST
            while items := (await self._store.page(inbox, archived, before, _PAGE)).items:
                before = items[-1][0]
                for _, item in items:
                    yield item

    async def change_one(self, client: str, inbox: str, item_id: str, change: ItemChange) -> ItemAndCount:
        found = await self._find(client, inbox, item_id)
        if await self._change(inbox, [found], change):
            self._on_changed([inbox])
        if not (now := await self._store.item_and_unread(found.key)):
            raise NotFoundError(_NO_SUCH_ITEM)
        return {**now[0], "unread": now[1]}

    async def change_all(self, client: str, inbox: str, change: InboxChange) -> ItemsChanged:
        """In short commits, newest first. What arrives meanwhile is left alone."""
        if change.up_to:
            newest = (await self._find(client, inbox, change.up_to)).number
        else:
            newest = await self._store.last_number(inbox)
        changed = 0
        # One person's long changes must not take all of the database's connections.
        async with self._turns.setdefault(inbox, asyncio.Lock()):
            for archived in (False, True):
                up_to = newest
                while page := await self._store.differing(inbox, archived, up_to, change, _PAGE):
                    changed += await self._change(inbox, page, change)
                    up_to = page[-1].number - 1
        if changed:
            self._on_changed([inbox])
        return ItemsChanged(changed=changed, unread=await self._store.unread(inbox))

    async def _find(self, client: str, inbox: str, item_id: str) -> Found:
        if found := await self._store.find(inbox, client, item_id):
            return found
        raise NotFoundError(_NO_SUCH_ITEM)

    async def _change(self, inbox: str, items: Sequence[Found], change: ItemChange) -> int:
        """Seen comes first, so that no crash leaves an item read while its escalation goes on."""
        keys = [item.key for item in items]
        if change.means_seen:
            await self._seen.mark(keys)
        return await self._store.change(inbox, keys, change)
