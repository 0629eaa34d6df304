"""Inboxes and their items."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Annotated, Any, NamedTuple, cast

from shared.db.batcher import Batcher
from shared.db.database import LONG_TIMEOUT, Database
from shared.db.inbox_writes import ADD_ITEMS, CHANGE_ITEMS, NewItem
from shared.db.statement import Statement
from shared.features.inbox.model import InboxItem, ItemChange
from shared.model.keys import Key

#: A statement gives no more items once they have passed this size.
_PAGE_BYTES = 256 * 1024
_NEWS_BYTES = 1024 * 1024
_NEWS_ITEMS = 2000

_FIELDS = tuple(InboxItem.__annotations__)
_COLUMNS = ", ".join(_FIELDS)
_SIZE = "octet_length(message) + coalesce(octet_length(subject), 0) + coalesce(octet_length(url), 0)"


def _item_within(size: int) -> str:
    """Null for the items that are left out, whose text is not even read."""
    before = f"sum({_SIZE}) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    return f"CASE WHEN number IS NOT NULL AND coalesce({before}, 0) < {size} THEN ({_COLUMNS}) END"


Number = Annotated[int, "bigint"]


class Position(NamedTuple):
    inbox: str
    after: Number


class Watch(NamedTuple):
    """A stream's recipient, and their inbox as it knows it."""

    client: str
    id: str
    inbox: str
    version: Number
    after: Number


class News(NamedTuple):
    version: int
    last_number: int
    unread: int
    items: list[tuple[int, InboxItem]]  # by number
    has_more: bool


class Listing(NamedTuple):
    items: list[tuple[int, InboxItem]]
    has_more: bool
    unread: int


class Found(NamedTuple):
    key: Key
    number: int


_LAST_NUMBERS = """
SELECT coalesce((SELECT last_number FROM inboxes WHERE key = inbox), 0) FROM unnest($1::text[]) AS inbox
"""

_PAGE = f"""
SELECT unread, number, {_item_within(_PAGE_BYTES)} FROM inboxes b LEFT JOIN LATERAL (
    SELECT * FROM inbox_items WHERE inbox = b.key AND archived = $2 AND number < $3 ORDER BY number DESC LIMIT $4
) i ON true
WHERE b.key = $1
"""

_FIND = """
SELECT key::text, number FROM inbox_items
WHERE key = (SELECT key FROM notifications WHERE id = $3 AND client = $2) AND inbox || '' = $1
"""

_ITEM = f"""
SELECT ({_COLUMNS}), (SELECT unread FROM inboxes WHERE key = inbox) FROM inbox_items WHERE key = $1::uuid
"""

_DIFFERING = """
SELECT key::text, number FROM inbox_items
WHERE inbox = $1 AND archived = $2 AND number <= $3 AND (read <> $4 OR archived <> $5) ORDER BY number DESC LIMIT $6
"""

_UNREAD = "SELECT coalesce((SELECT unread FROM inboxes WHERE key = $1), 0)"

_NEWER = """
SELECT * FROM inbox_items WHERE inbox = b.key AND archived = {} AND number > after ORDER BY number LIMIT @limit
"""
_NEWS = Statement(
    f"""
SELECT place, version, last_number, unread, number, {_item_within(_NEWS_BYTES)}
FROM (SELECT *, row_number() OVER () - 1 AS place FROM @positions) p
CROSS JOIN LATERAL (SELECT * FROM inboxes WHERE key = p.inbox OFFSET 0) b
LEFT JOIN LATERAL (
    ({_NEWER.format("false")}) UNION ALL ({_NEWER.format("true")}) ORDER BY number LIMIT @limit
) i ON true
""",
    positions=Position,
    limit=int,
)

_OUTDATED = Statement(
    """
SELECT place, is_deleted FROM (
    SELECT row_number() OVER () - 1 AS place,
        inbox IS DISTINCT FROM (SELECT key FROM recipients WHERE client = w.client AND id = w.id) AS is_deleted,
        (SELECT (version, last_number) <> (w.version, after) FROM inboxes WHERE key = inbox) AS has_changed
    FROM @w
) checked
WHERE is_deleted OR has_changed
""",
    w=Watch,
)


class InboxStore:
    def __init__(self, database: Database, on_added: Callable[[Iterable[str]], None]) -> None:
        """`on_added` gets the keys of the inboxes, after the commit."""
        self._database = database
        self._on_added = on_added
        self.add = Batcher(
            self._add, database.batch_size, attrgetter("key"), lambda item: len(item.message)
        ).submit
        self.last_number = Batcher(self._last_numbers, database.batch_size).submit

    async def page(self, inbox: str, archived: bool, before: int, limit: int) -> Listing:
        """Newest first."""
        rows = await self._database.fetch(_PAGE, inbox, archived, before, limit + 1)
        items = [(number, _item(values)) for _, number, values in rows[:limit] if values]
        return Listing(items, 0 < len(items) < len(rows), rows[0][0] if rows else 0)

    async def find(self, inbox: str, client: str, item_id: str) -> Found | None:
        rows = await self._database.fetch(_FIND, inbox, client, item_id)
        return Found(*rows[0]) if rows else None

    async def item_and_unread(self, key: str) -> tuple[InboxItem, int] | None:
        rows = await self._database.fetch(_ITEM, key)
        return (_item(rows[0][0]), rows[0][1] or 0) if rows else None

    async def unread(self, inbox: str) -> int:
        return int((await self._database.fetch(_UNREAD, inbox))[0][0])

    async def differing(
        self, inbox: str, archived: bool, up_to: int, change: ItemChange, limit: int
    ) -> list[Found]:
        """The newest of the items that `change` would change."""
        arguments = (inbox, archived, up_to, change.read, change.archived, limit)
        return [
            Found(*row) for row in await self._database.fetch(_DIFFERING, *arguments, timeout=LONG_TIMEOUT)
        ]

    async def change(self, inbox: str, keys: Sequence[str], change: ItemChange) -> int:
        """Returns how many were not so already."""
        statement = CHANGE_ITEMS(inbox=inbox, keys=keys, read=change.read, archived=change.archived)
        return int((await self._database.fetch(*statement))[0][0])

    async def news(self, positions: Sequence[Position]) -> list[News]:
        """For each, its inbox and the oldest of the items that follow it, as they were at one moment."""
        limit = max(1, _NEWS_ITEMS // len(positions))
        found = [News(0, 0, 0, [], False)] * len(positions)
        rows = await self._database.fetch(*_NEWS(positions=positions, limit=limit))
        for (place, version, last_number, unread), group in groupby(rows, itemgetter(0, 1, 2, 3)):
            newer = [row for row in group if row[4]]
            items = [(row[4], _item(row[5])) for row in newer if row[5]]
            has_more = len(items) < len(newer) or (len(items) == limit and items[-1][0] < last_number)
            found[place] = News(version, last_number, unread, items, has_more)
        return found

    async def outdated(self, watches: Sequence[Watch]) -> dict[int, bool]:
        """By the index of each whose inbox has changed, whether its recipient has been deleted."""
        return dict(await self._database.fetch(*_OUTDATED(w=watches)))

    async def _add(self, items: list[NewItem]) -> list[None]:
        await self._database.fetch(*ADD_ITEMS(items=items))
        self._on_added({item.inbox for item in items})
        return [None] * len(items)

    async def _last_numbers(self, inboxes: list[str]) -> list[int]:
        return [number for (number,) in await self._database.fetch(_LAST_NUMBERS, inboxes)]


def _item(values: tuple[Any, ...]) -> InboxItem:
    return cast(InboxItem, dict(zip(_FIELDS, values, strict=True)))
