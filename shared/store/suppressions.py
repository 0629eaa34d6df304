"""Contacts that a client must not write to, at all or in one category."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import sqlalchemy as sa

from shared.store.batcher import Batcher, columns
from shared.store.database import Database
from shared.store.schema import suppressions

#: For the notification `n`. It rides along in the statements that claim, so that the check costs no round trip.
SUPPRESSED_DIGESTS = """ARRAY(
    SELECT replace(digest::text, '-', '') FROM suppressions
    WHERE digest = ANY(n.digests) AND client || '' = n.client AND category IN ('', n.category)
)"""


def add_statement(first_parameter: int) -> str:
    """Takes the columns of Suppression. A commit includes it, so that a dead contact and its attempt land together."""
    kinds = ("uuid", "text", "uuid", "text", "text", "text", "text", "text")
    arrays = ", ".join(f"${number}::{kind}[]" for number, kind in enumerate(kinds, first_parameter))
    return f"""
    INSERT INTO suppressions (id, client, digest, category, channel, address, reason, detail)
    SELECT * FROM unnest({arrays}) ORDER BY 3, 2, 4 ON CONFLICT DO NOTHING
    """


_ADD = f"{add_statement(1)} RETURNING id::text"

_FOR_EVERYTHING = """
SELECT id::text, client, digest::text, category, channel, address, reason, detail FROM suppressions
WHERE digest = ANY($1::uuid[]) AND client || '' = $2 AND category = ''
"""


class Why(StrEnum):
    DEAD_CONTACT = "dead-contact"
    UNSUBSCRIBED = "unsubscribed"
    MANUAL = "manual"


class Suppression(NamedTuple):
    id: str  # a key, so it also tells when this was added
    client: str
    digest: str
    category: str  # empty for all of them
    channel: str
    address: str
    reason: Why
    detail: str = ""


class SuppressionFilter(NamedTuple):
    client: str | None = None
    id: str | None = None
    digests: Sequence[str] = ()
    category: str | None = None


class SuppressionStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        #: False if that contact already had such an entry.
        self.add = Batcher(self._add, database.batch_size).submit

    async def page(self, wanted: SuppressionFilter, before: str | None, limit: int) -> list[Suppression]:
        """Newest first."""
        query = sa.select(*(sa.cast(suppressions.c[name], sa.Text) for name in Suppression._fields))
        query = query.where(*_conditions(wanted)).order_by(suppressions.c.id.desc()).limit(limit)
        rows = await self._database.run(query.where(suppressions.c.id < before) if before else query)
        return [Suppression(*row) for row in rows]

    async def for_everything(self, client: str, digests: Sequence[str]) -> list[Suppression]:
        """Plain SQL, since every alert asks, and building a query would triple its cost."""
        return [Suppression(*row) for row in await self._database.fetch(_FOR_EVERYTHING, digests, client)]

    async def lift(self, wanted: SuppressionFilter) -> int:
        statement = sa.delete(suppressions).where(*_conditions(wanted)).returning(suppressions.c.id)
        return len(await self._database.run(statement))

    async def _add(self, added: list[Suppression]) -> list[bool]:
        rows = await self._database.fetch(_ADD, *columns(added, len(Suppression._fields)))
        new = {row[0] for row in rows}
        return [each.id in new for each in added]


def _conditions(wanted: SuppressionFilter) -> list[sa.ColumnElement[bool]]:
    c = suppressions.c
    given = ((c.client, wanted.client), (c.id, wanted.id), (c.category, wanted.category))
    conditions = [column == value for column, value in given if value is not None]
    return [*conditions, c.digest.in_(wanted.digests)] if wanted.digests else conditions
