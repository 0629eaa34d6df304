"""Contacts that a client must not write to, at all or in one category."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import starmap
from operator import attrgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from shared.db.batcher import Batcher
from shared.db.database import LONG_TIMEOUT, STATEMENT_TIMEOUT, Database
from shared.db.schema import suppressions
from shared.db.statement import Statement
from shared.model.keys import first_key_at
from shared.model.suppression import Suppression, SuppressionReason

_COLUMNS = (
    "id::text, client, replace(address_hash::text, '-', ''), category, channel, address, reason, detail"
)
#: Past this, the oldest notes on an entry are cut off.
MAX_DETAIL_LENGTH = 2000
#: Many batches' worth: just after a burst of entries, stale statistics make each search sort them all.
_IDS_PER_SEARCH = 10_000


_REASONS = f"ARRAY{[why.value for why in SuppressionReason]}"
_IS_STRONGER = (
    f"array_position({_REASONS}, excluded.reason::text) > array_position({_REASONS}, entry.reason::text)"
)
# A stronger reason takes a new id, so that a lift aimed at the weaker entry, by id or by time, misses it.
_MERGE = f"""(address_hash, client, category) DO UPDATE SET
    id = CASE WHEN {_IS_STRONGER} THEN excluded.id ELSE entry.id END,
    reason = CASE WHEN {_IS_STRONGER} THEN excluded.reason ELSE entry.reason END,
    detail = CASE
        WHEN excluded.reason = '{SuppressionReason.DEAD_CONTACT}' OR excluded.detail = ''
            OR strpos('; ' || entry.detail || '; ', '; ' || excluded.detail || '; ') > 0 THEN entry.detail
        ELSE left(concat_ws('; ', excluded.detail, nullif(entry.detail, '')), {MAX_DETAIL_LENGTH})
    END
"""
_ADD = Statement(
    f"""
INSERT INTO suppressions AS entry (@added.*) SELECT * FROM @added ORDER BY address_hash, client, category
ON CONFLICT {_MERGE} RETURNING {_COLUMNS}
""",
    added=Suppression,
)

_FOR_EVERYTHING = f"""
SELECT {_COLUMNS} FROM suppressions WHERE address_hash = ANY($1::uuid[]) AND client || '' = $2 AND category = ''
"""


class SuppressionFilter(NamedTuple):
    client: str | None = None
    id: str | None = None
    address_hashes: Sequence[str] = ()
    category: str | tuple[str, ...] | None = None
    reason: SuppressionReason | None = None
    domain: str | None = None  # of an email address or a URL, in lower-case ASCII
    since: datetime | None = None
    until: datetime | None = None
    without_unsubscribes: bool = False


_identity = attrgetter("address_hash", "client", "category")


class SuppressionStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        #: The entry as it is stored, merged with any that the contact already had in that category.
        self.add = Batcher(self._add, database.batch_size, _identity).submit

    async def page(self, wanted: SuppressionFilter, before: str | None, limit: int) -> list[Suppression]:
        """Newest first."""
        return list(starmap(Suppression, await self._newest(Suppression._fields, wanted, before, limit)))

    async def count(self, wanted: SuppressionFilter) -> Counter[SuppressionReason]:
        reason = suppressions.c.reason
        query = sa.select(reason, sa.func.count()).where(*_conditions(wanted)).group_by(reason)
        return Counter(
            {SuppressionReason(why): count for why, count in await self._database.run(query, LONG_TIMEOUT)}
        )

    async def for_everything(self, client: str, address_hashes: Sequence[str]) -> list[Suppression]:
        """Plain SQL, since every alert asks, and building a query would triple its cost."""
        return [
            Suppression(*row) for row in await self._database.fetch(_FOR_EVERYTHING, address_hashes, client)
        ]

    async def lift(self, wanted: SuppressionFilter) -> int:
        """In short commits, newest first, so an entry that is added or gets a stronger reason meanwhile stays."""
        lifted, before, size = 0, None, self._database.batch_size
        while True:
            ids = [row[0] for row in await self._newest(["id"], wanted, before, _IDS_PER_SEARCH)]
            for start in range(0, len(ids), size):
                lifted += await self._delete(ids[start : start + size])
            if len(ids) < _IDS_PER_SEARCH:
                return lifted
            before = ids[-1]

    async def _newest(
        self, names: Sequence[str], wanted: SuppressionFilter, before: str | None, limit: int
    ) -> list[Any]:
        c = suppressions.c
        query = sa.select(*(sa.cast(c[name], sa.Text) for name in names)).where(*_conditions(wanted))
        query = (query.where(c.id < before) if before else query).order_by(c.id.desc()).limit(limit)
        # No index covers these two, so finding a rare value reads all of a client's entries.
        timeout = LONG_TIMEOUT if wanted.reason or wanted.domain else STATEMENT_TIMEOUT
        return await self._database.run(query, timeout)

    async def _delete(self, ids: list[str]) -> int:
        c = suppressions.c
        chosen = sa.select(c.id).where(c.id == sa.any_(sa.literal(ids, sa.ARRAY(sa.Uuid))))
        # In the order in which adding locks them, so that the two cannot deadlock.
        locked = chosen.order_by(c.address_hash, c.client, c.category).with_for_update().correlate(None)
        statement = sa.delete(suppressions).where(c.id == sa.any_(sa.func.array(locked.scalar_subquery())))
        return len(await self._database.run(statement.returning(c.id)))

    async def _add(self, added: list[Suppression]) -> list[Suppression]:
        rows = await self._database.fetch(*_ADD(added=added))
        stored = {_identity(entry): entry for entry in starmap(Suppression, rows)}
        return [stored[_identity(each)] for each in added]


def _conditions(wanted: SuppressionFilter) -> Iterator[sa.ColumnElement[bool]]:
    c = suppressions.c
    for column, value in ((c.client, wanted.client), (c.id, wanted.id), (c.reason, wanted.reason)):
        if value is not None:
            yield column == value
    if wanted.address_hashes:
        yield c.address_hash.in_(wanted.address_hashes)
    if wanted.category is not None:
        yield c.category.in_([wanted.category] if isinstance(wanted.category, str) else wanted.category)
    if wanted.domain is not None:
        yield c.address.regexp_match(rf"^(.+@|https?://){re.escape(wanted.domain)}\.?(:[0-9]+)?(/[^@]*)?$")
    if wanted.since:
        yield c.id >= first_key_at(wanted.since)
    if wanted.until:
        yield c.id < first_key_at(wanted.until)
    if wanted.without_unsubscribes:
        yield c.reason != SuppressionReason.UNSUBSCRIBED
