"""What all processes share about pace: pauses, rate clocks, and the rows parked behind them."""

from collections.abc import Mapping
from typing import NamedTuple

from shared.db.batcher import Batcher, columns
from shared.db.database import Database

RATE_PREFIX = "rate:"

_PAUSE = """
INSERT INTO pauses AS p (destination, until)
SELECT destination, now() + max(seconds) * interval '1 second'
FROM unnest($1::text[], $2::float8[]) AS asked (destination, seconds) GROUP BY destination ORDER BY destination
ON CONFLICT (destination) DO UPDATE SET until = greatest(p.until, excluded.until)
"""

_PAUSES = "SELECT destination, date_part('epoch', until - now()) FROM pauses WHERE until > now()"

_NOW = "date_part('epoch', now())"
# A clock whose limit has been changed starts afresh.
_START = f"greatest(CASE WHEN c.spacing = excluded.spacing THEN c.next_at END, {_NOW})"
_GRANTED = f"greatest(0, least(excluded.granted, floor(({_NOW} + $4 - {_START}) / excluded.spacing) + 1))"

# A clock holds the time of its next free turn. Turns are evenly spaced and booked at most $4 seconds ahead.
_BOOK = f"""
INSERT INTO rate_buckets AS c (name, next_at, spacing, granted)
SELECT name, {_NOW} + turns * spacing, spacing, turns
FROM unnest($1::text[], $2::float8[], $3::int[]) AS asked (name, spacing, wanted),
     least(wanted, floor($4::float8 / spacing) + 1) AS turns
WHERE NOT EXISTS (SELECT FROM states WHERE phase = 'parked' AND waits_for = name AND priority <= $5 OFFSET 0)
ORDER BY name
ON CONFLICT (name) DO UPDATE SET
    granted = {_GRANTED}, spacing = excluded.spacing, next_at = {_START} + {_GRANTED} * excluded.spacing
RETURNING name, granted, next_at - granted * spacing - {_NOW}
"""

# Hops from one name to the next in the index, instead of reading every parked row.
_WAITED_FOR_CLOCKS = f"""
WITH RECURSIVE waited_for (name) AS (
    SELECT '{RATE_PREFIX}' COLLATE "C"
    UNION ALL
    SELECT (
        SELECT waits_for FROM states WHERE phase = 'parked' AND waits_for > name ORDER BY waits_for LIMIT 1
    ) FROM waited_for WHERE name LIKE '{RATE_PREFIX}%'
)
SELECT name, coalesce(next_at - {_NOW}, 0), spacing
FROM waited_for w LEFT JOIN LATERAL (SELECT next_at, spacing FROM rate_buckets WHERE name = w.name LIMIT 1) c ON true
WHERE name LIKE '{RATE_PREFIX}_%'
"""

_RECALL = """
UPDATE states SET due_at = now() WHERE key = ANY(ARRAY(
    SELECT parked.key FROM unnest($1::text[], $2::int[]) AS room (name, places), LATERAL (
        SELECT key FROM states
        WHERE phase = 'parked' AND waits_for = room.name AND coalesce(due_at > now(), true)
        ORDER BY priority, key LIMIT room.places FOR NO KEY UPDATE SKIP LOCKED
    ) parked
    WHERE NOT EXISTS (SELECT FROM pauses WHERE destination = room.name AND until > now())
))
"""

_FORGET = f"""
WITH ended AS (
    DELETE FROM pauses WHERE destination IN (
        SELECT destination FROM pauses WHERE until < now() FOR UPDATE SKIP LOCKED
    )
)
DELETE FROM rate_buckets WHERE name IN (
    SELECT name FROM rate_buckets WHERE next_at < {_NOW} - 60 FOR UPDATE SKIP LOCKED
)
"""


class Booking(NamedTuple):
    turns: int
    first_in: float


class ThrottlingStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        #: Takes (destination, seconds).
        self.pause = Batcher(self._pause, database.batch_size).submit

    async def pauses(self) -> dict[str, float]:
        """The seconds left of each pause."""
        return dict(await self._database.fetch(_PAUSES))

    async def book(
        self, wanted: Mapping[str, tuple[float, int]], horizon: float, yield_to: int = -1
    ) -> dict[str, Booking]:
        """Books turns on each clock, given as (spacing, turns).

        A clock is left out if rows of priority `yield_to` or better are parked behind it.
        """
        asked = [(name, spacing, turns) for name, (spacing, turns) in wanted.items()]
        rows = await self._database.fetch(_BOOK, *columns(asked, 3), horizon, yield_to)
        return {name: Booking(turns, first_in) for name, turns, first_in in rows}

    async def waited_for_clocks(self) -> list[tuple[str, float, float | None]]:
        """Each rate clock with rows parked behind it, the seconds until its next free turn, and its spacing."""
        return await self._database.fetch(_WAITED_FOR_CLOCKS)

    async def recall(self, places: Mapping[str, int]) -> None:
        """Makes up to so many of the rows that wait for each name due now, the most urgent first."""
        await self._database.fetch(_RECALL, list(places), list(places.values()))

    async def forget_the_past(self) -> None:
        await self._database.fetch(_FORGET)

    async def _pause(self, pauses: list[tuple[str, float]]) -> list[None]:
        await self._database.fetch(_PAUSE, *columns(pauses, 2))
        return [None] * len(pauses)
