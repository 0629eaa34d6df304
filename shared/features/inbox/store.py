"""Inboxes and their items."""

from operator import attrgetter

from shared.db.batcher import Batcher
from shared.db.database import Database
from shared.db.inbox_writes import ADD_ITEMS, NewItem


class InboxStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.add = Batcher(
            self._add, database.batch_size, attrgetter("key"), lambda item: len(item.message)
        ).submit

    async def _add(self, items: list[NewItem]) -> list[None]:
        await self._database.fetch(*ADD_ITEMS(items=items))
        return [None] * len(items)
