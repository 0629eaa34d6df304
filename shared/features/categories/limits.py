"""A category's `limit`: a sliding window for each person, which every process shares."""

from operator import attrgetter
from typing import NamedTuple

from shared.db.batcher import Batcher
from shared.db.database import LONG_TIMEOUT, Database
from shared.db.statement import Statement
from shared.model.keys import Key
from shared.model.units import parse_rate

MAX_LIMIT = 1000


class _Use(NamedTuple):
    name: str
    key: Key
    calls: int
    seconds: float


# The upsert has the row's lock and its latest version. A notification that is in the window is not counted again.
_COUNT = Statement(
    """
INSERT INTO limit_windows AS w (name, ends_at, keys, times)
SELECT name, now() + seconds * interval '1 second', ARRAY[key], ARRAY[now()] FROM @uses ORDER BY name COLLATE "C"
ON CONFLICT (name) DO UPDATE SET ends_at = excluded.ends_at, (keys, times) = (
    SELECT CASE WHEN has_room THEN kept.keys || excluded.keys ELSE kept.keys END,
           CASE WHEN has_room THEN kept.times || excluded.times ELSE kept.times END
    FROM (
        SELECT array_agg(key) AS keys, array_agg(at) AS times, count(*) FILTER (WHERE key = excluded.keys[1]) = 0
               AND count(*) < (@uses.calls)[array_position(@uses.name, w.name)] AS has_room
        FROM unnest(w.keys, w.times) AS counted (key, at)
        WHERE date_part('epoch', now() - at) < date_part('epoch', excluded.ends_at - now())
    ) kept
)
RETURNING name, (@uses.key)[array_position(@uses.name, w.name)] = ANY(keys)
""",
    uses=_Use,
)

_PRUNE = """
DELETE FROM limit_windows WHERE name = ANY(ARRAY(
    SELECT name FROM limit_windows WHERE ends_at < now() FOR UPDATE SKIP LOCKED
))
"""


class Limits:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._submit = Batcher(self._count, database.batch_size, attrgetter("name")).submit

    async def allows(self, key: str, recipient_key: str, category: str, limit: str) -> bool:
        """If so, the notification counts from now on. Safe to repeat."""
        return await self._submit(_Use(f"{recipient_key} {category}", key, *parse_rate(limit)))

    async def prune(self) -> None:
        await self._database.fetch(_PRUNE, timeout=LONG_TIMEOUT)

    async def _count(self, uses: list[_Use]) -> list[bool]:
        allowed = dict(await self._database.fetch(*_COUNT(uses=uses)))
        return [allowed[use.name] for use in uses]
