"""What all processes share about throttling: open circuit breakers, and rate buckets."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

import sqlalchemy as sa

from shared.db.batcher import Batcher
from shared.db.database import STATEMENT_TIMEOUT, Database
from shared.db.query import NOW
from shared.db.schema import pauses, rate_buckets
from shared.db.statement import Statement

CIRCUIT = "circuit"
#: A half-open circuit outlives its processes, so that whoever closes it releases the retries.
_KEEP_CIRCUITS = timedelta(days=1)


class Pause(NamedTuple):
    name: str
    seconds: float


class Booking(NamedTuple):
    name: str
    spacing: float
    wanted: int


class Grant(NamedTuple):
    tokens: int
    first_in: float


_PAUSE = Statement(
    """
INSERT INTO pauses AS p (destination, until)
SELECT name, now() + max(seconds) * interval '1 second' FROM @asked GROUP BY name ORDER BY name
ON CONFLICT (destination) DO UPDATE SET until = greatest(p.until, excluded.until), changed_at = now()
""",
    asked=Pause,
)

# A name without a space is not a breaker's.
_PAUSES = """
SELECT destination, date_part('epoch', until - now()) FROM pauses
WHERE date_part('epoch', now() - changed_at) < $1 AND destination LIKE '% % %'
"""

_NOW = "date_part('epoch', now())"
# Counted from the last token, so that processes with different limits never exceed the larger.
_START = f"greatest(b.next_at - b.spacing + excluded.spacing, {_NOW})"
_GRANTED = (
    f"greatest(0, least(excluded.granted, floor(({_NOW} + @horizon - {_START}) / excluded.spacing) + 1))"
)

# A bucket holds the time of its next free token.
_BOOK = Statement(
    f"""
INSERT INTO rate_buckets AS b (name, next_at, spacing, granted)
SELECT name, {_NOW} + tokens * spacing, spacing, tokens
FROM @asked, least(wanted, floor(@horizon / spacing) + 1) AS tokens
ORDER BY name
ON CONFLICT (name) DO UPDATE SET
    granted = {_GRANTED}, spacing = excluded.spacing, next_at = {_START} + {_GRANTED} * excluded.spacing
RETURNING name, granted, next_at - granted * spacing - {_NOW}
""",
    asked=Booking,
    horizon=float,
)

_NEXT_TOKENS = f"""
SELECT name, greatest(b.next_at - b.spacing + asked.spacing - {_NOW}, 0)
FROM unnest($1::text[], $2::float8[]) AS asked (name, spacing) LEFT JOIN rate_buckets b USING (name)
"""


class ThrottlingStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.pause = Batcher(self._pause, database.batch_size).submit

    async def pauses(self, changed_within: float) -> dict[str, float]:
        """The seconds left of each breaker that has opened lately; below 0 if it is half-open."""
        # A change can be committed a statement's time after its timestamp.
        return dict(await self._database.fetch(_PAUSES, changed_within + STATEMENT_TIMEOUT))

    async def close(self, name: str) -> None:
        await self._database.run(pauses.delete().where(pauses.c.destination == name, pauses.c.until < NOW))

    async def book(self, asked: Sequence[Booking], horizon: float) -> dict[str, Grant]:
        """Books up to `horizon` seconds ahead."""
        rows = await self._database.fetch(*_BOOK(asked=asked, horizon=horizon))
        return {name: Grant(tokens, first_in) for name, tokens, first_in in rows}

    async def next_tokens(self, spacings: Mapping[str, float]) -> dict[str, float]:
        """The seconds until each bucket's next free token."""
        return dict(await self._database.fetch(_NEXT_TOKENS, list(spacings), list(spacings.values())))

    async def delete_expired(self) -> None:
        kept_for = sa.case((pauses.c.destination.startswith(CIRCUIT), _KEEP_CIRCUITS), else_=timedelta())
        for name, is_over in (
            (pauses.c.destination, pauses.c.until + kept_for < NOW),
            (rate_buckets.c.name, rate_buckets.c.next_at < sa.literal_column(f"{_NOW} - 60")),
        ):
            unlocked = sa.select(name).where(is_over).with_for_update(skip_locked=True).correlate(None)
            await self._database.run(sa.delete(name.table).where(name.in_(unlocked)))

    async def _pause(self, asked: list[Pause]) -> list[None]:
        await self._database.fetch(*_PAUSE(asked=asked))
        return [None] * len(asked)
