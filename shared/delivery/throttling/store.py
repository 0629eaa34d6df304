"""What all processes share about throttling: destinations' pauses, and rate buckets."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from shared.db.batcher import Batcher
from shared.db.database import Database
from shared.db.schema import pauses, rate_buckets
from shared.db.statement import Statement
from shared.lifecycle.sql import PARKED

RATE_PREFIX = "rate:"


class Booking(NamedTuple):
    name: str
    spacing: float
    wanted: int


class Grant(NamedTuple):
    tokens: int
    first_in: float


_PAUSE = """
INSERT INTO pauses AS p (destination, until)
SELECT destination, now() + max(seconds) * interval '1 second'
FROM unnest($1::text[], $2::float8[]) AS asked (destination, seconds) GROUP BY destination ORDER BY destination
ON CONFLICT (destination) DO UPDATE SET until = greatest(p.until, excluded.until)
"""

_PAUSES = "SELECT destination, date_part('epoch', until - now()) FROM pauses WHERE until > now()"

_NOW = "date_part('epoch', now())"
# A bucket whose limit has been changed starts afresh.
_START = f"greatest(CASE WHEN b.spacing = excluded.spacing THEN b.next_at END, {_NOW})"
_GRANTED = (
    f"greatest(0, least(excluded.granted, floor(({_NOW} + @horizon - {_START}) / excluded.spacing) + 1))"
)

# A bucket holds the time of its next free token.
_BOOK = Statement(
    f"""
INSERT INTO rate_buckets AS b (name, next_at, spacing, granted)
SELECT name, {_NOW} + tokens * spacing, spacing, tokens
FROM @asked, least(wanted, floor(@horizon / spacing) + 1) AS tokens
WHERE NOT EXISTS (SELECT FROM states WHERE phase = {PARKED} AND waits_for = name AND priority <= @yield_to OFFSET 0)
ORDER BY name
ON CONFLICT (name) DO UPDATE SET
    granted = {_GRANTED}, spacing = excluded.spacing, next_at = {_START} + {_GRANTED} * excluded.spacing
RETURNING name, granted, next_at - granted * spacing - {_NOW}
""",
    asked=Booking,
    horizon=float,
    yield_to=int,
)

# Skips from one name to the next in the index, instead of reading every parked row.
_WAITED_FOR_BUCKETS = f"""
WITH RECURSIVE waited_for (name) AS (
    SELECT '{RATE_PREFIX}' COLLATE "C"
    UNION ALL
    SELECT (
        SELECT waits_for FROM states WHERE phase = {PARKED} AND waits_for > name ORDER BY waits_for LIMIT 1
    ) FROM waited_for WHERE name LIKE '{RATE_PREFIX}%'
)
SELECT name, coalesce(next_at - {_NOW}, 0), spacing
FROM waited_for w LEFT JOIN LATERAL (SELECT next_at, spacing FROM rate_buckets WHERE name = w.name LIMIT 1) b ON true
WHERE name LIKE '{RATE_PREFIX}_%'
"""


class ThrottlingStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        #: Takes (destination, seconds).
        self.pause = Batcher(self._pause, database.batch_size).submit

    async def pauses(self) -> dict[str, float]:
        """The seconds left of each pause."""
        return dict(await self._database.fetch(_PAUSES))

    async def book(self, asked: Sequence[Booking], horizon: float, yield_to: int = -1) -> dict[str, Grant]:
        """Books up to `horizon` seconds ahead, unless rows of priority `yield_to` or better wait for that bucket."""
        rows = await self._database.fetch(*_BOOK(asked=asked, horizon=horizon, yield_to=yield_to))
        return {name: Grant(tokens, first_in) for name, tokens, first_in in rows}

    async def waited_for_buckets(self) -> list[tuple[str, float, float | None]]:
        """Each bucket with rows parked behind it, the seconds until its next free token, and its spacing."""
        return await self._database.fetch(_WAITED_FOR_BUCKETS)

    async def delete_expired(self) -> None:
        for name, is_over in (
            (pauses.c.destination, pauses.c.until < sa.func.now()),
            (rate_buckets.c.name, rate_buckets.c.next_at < sa.literal_column(f"{_NOW} - 60")),
        ):
            unlocked = sa.select(name).where(is_over).with_for_update(skip_locked=True).correlate(None)
            await self._database.run(sa.delete(name.table).where(name.in_(unlocked)))

    async def _pause(self, asked: list[tuple[str, float]]) -> list[None]:
        await self._database.fetch(_PAUSE, *zip(*asked, strict=True))
        return [None] * len(asked)
