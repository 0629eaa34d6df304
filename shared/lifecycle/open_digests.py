"""Items that wait for a digest, and the commit that makes it.

Acceptance only adds an item to its series, and takes no lock. Whatever is in the series when a worker closes it
goes into that digest; the next item opens another. The items' rows in `states` decide between two workers.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from shared.db.database import LONG_TIMEOUT, Store
from shared.db.statement import Statement
from shared.lifecycle import sql
from shared.lifecycle.acceptance import NewRow, store_rows
from shared.lifecycle.sql import CLAIMED, PARKED, SCHEDULED
from shared.model.keys import Key


class Series(NamedTuple):
    name: str
    due_keys: list[str]
    now: datetime
    opened_at: datetime
    has_sent_first: bool
    #: These are of its first item that still waits. None if there is none.
    key: str | None
    client: str
    recipient: str
    category: str
    #: That item's fields that its digest takes over, as JSON.
    fields: str


class Closing(NamedTuple):
    series: str
    first: Key
    digest: Key


class NextLook(NamedTuple):
    key: Key
    at: datetime


#: The rest go into the next digest.
MAX_ITEMS = 10_000
_MAX_IN_STATEMENT = 2 * MAX_ITEMS

# With `|| ''`, so that the planner looks each row up by its key.
_WAITS = f"""status || '' = {SCHEDULED} AND phase || '' = {PARKED} AND due_at IS NULL
    AND coalesce(expires_at > now(), true)"""
_OPEN = "digest_items i WHERE series = {} AND digest IS NULL"
_DUE = "SELECT series, key FROM digest_items WHERE due_at <= now() ORDER BY due_at {} LIMIT $1"

# The latest to fall due are taken too, so that they do not wait for a million that fell due just before.
_LOOK = f"""
SELECT series, due_keys, now(), coalesce(went_first_at, opened_at), went_first_at IS NOT NULL, first.*
FROM (
    SELECT series, array_agg(key::text) AS due_keys
    FROM (({_DUE.format("ASC")}) UNION ({_DUE.format("DESC")})) entries GROUP BY series
) due, LATERAL (SELECT
    (SELECT min(joins_at) FROM {_OPEN.format("due.series")} AND went_first) AS went_first_at,
    (SELECT min(joins_at) FROM {_OPEN.format("due.series")} AND NOT went_first) AS opened_at
) times LEFT JOIN LATERAL (
    SELECT key::text, client, recipient, category, (
        SELECT json_object_agg(key, value)::text FROM json_each(body::json)
        WHERE key IN ('channels', 'strategy', 'ownStrategy', 'escalateAfter', 'digestKey', 'lane')
    ) FROM notifications WHERE key = (
        SELECT key FROM {_OPEN.format("due.series")} AND NOT went_first AND joins_at <= now()
          AND EXISTS (SELECT FROM states WHERE key = i.key AND {_WAITS} OFFSET 0)
        ORDER BY joins_at LIMIT 1
    ) LIMIT 1
) first ON true
"""

_PUT_OFF = Statement(
    """
WITH chosen AS MATERIALIZED (
    SELECT later.* FROM @later, LATERAL (
        SELECT FROM digest_items WHERE key = later.key AND coalesce(digest, key) = key FOR UPDATE SKIP LOCKED
    ) i
)
UPDATE digest_items i SET due_at = at FROM chosen WHERE i.key = chosen.key
""",
    later=NextLook,
)

_DISCARD = f"""
DELETE FROM digest_items WHERE key = ANY(ARRAY(
    SELECT key FROM digest_items i WHERE key = ANY($1::uuid[]) AND coalesce(digest, key) = key
      AND NOT EXISTS (SELECT FROM states WHERE key = i.key AND {_WAITS} OFFSET 0)
    FOR UPDATE SKIP LOCKED
))
"""

_SEND_FIRST = Statement(
    f"""
WITH released AS (
    UPDATE states SET due_at = now() WHERE key = ANY(ARRAY(
        SELECT key FROM states WHERE key = ANY(@first.key) AND {_WAITS} ORDER BY key FOR NO KEY UPDATE
    ))
    RETURNING key
)
UPDATE digest_items i SET went_first = true, due_at = at
FROM released JOIN @first USING (key) WHERE i.key = released.key
""",
    first=NextLook,
)

# A digest expires with the last of its items.
_DIGEST_ROWS = """(
    SELECT key, client, id, body, is_inline, flow, due_in, address_hashes, lane, try_number, correlation_id,
           traceparent, category, callback_url, send_at, recipient, last_expiry AS expires_at
    FROM @new JOIN closed ON digest = key AND size > 1
) made"""

# A series whose first item no longer waits is left alone: another worker may have closed it. So is one that
# the statement's limit has cut short.
_CLOSE = Statement(
    f"""
WITH candidates AS MATERIALIZED (
    SELECT key, first, digest, row_number() OVER () AS place FROM @closing, LATERAL (
        SELECT key FROM {_OPEN.format("closing.series")} AND joins_at <= now()
        ORDER BY went_first, joins_at LIMIT {MAX_ITEMS}
    ) i LIMIT {_MAX_IN_STATEMENT}
), entries AS MATERIALIZED (
    SELECT * FROM candidates
    WHERE digest IS DISTINCT FROM (SELECT digest FROM candidates WHERE place = {_MAX_IN_STATEMENT})
), waiting AS MATERIALIZED (
    SELECT key, expires_at FROM states WHERE key = ANY(ARRAY(SELECT key FROM entries)) AND {_WAITS}
    ORDER BY key FOR NO KEY UPDATE
), judged AS MATERIALIZED (
    SELECT key, digest, waits, size, last_expiry FROM (
        SELECT key, digest, waits, count(*) FILTER (WHERE waits) OVER series AS size,
               bool_or(waits AND key = first) OVER series AS is_closed,
               max(coalesce(expires_at, 'infinity')) FILTER (WHERE waits) OVER series AS last_expiry
        FROM (SELECT *, true AS waits FROM waiting) w FULL JOIN entries USING (key)
        WINDOW series AS (PARTITION BY digest)
    ) counted WHERE is_closed
), closed AS (
    SELECT DISTINCT digest, size, nullif(last_expiry, 'infinity') AS last_expiry FROM judged
), digested AS (
    UPDATE states s SET {sql.move_to(CLAIMED)}, updated_at = now()
    WHERE key = ANY(ARRAY(SELECT key FROM judged WHERE waits AND size > 1))
), assigned AS (
    UPDATE digest_items i SET digest = j.digest, due_at = NULL FROM judged j WHERE i.key = j.key AND waits AND size > 1
), lone AS (
    UPDATE states SET due_at = now() WHERE key = ANY(ARRAY(SELECT key FROM judged WHERE waits AND size = 1))
), removed AS (
    DELETE FROM digest_items WHERE key = ANY(ARRAY(
        SELECT key FROM digest_items WHERE key = ANY(ARRAY(SELECT key FROM judged WHERE waits IS NULL OR size = 1))
          AND coalesce(digest, key) = key FOR UPDATE SKIP LOCKED
    ))
), {store_rows(_DIGEST_ROWS)}
SELECT
""",
    closing=Closing,
    new=NewRow,
)


class OpenDigests(Store):
    async def due(self, limit: int) -> list[Series]:
        return [Series(*row) for row in await self._database.fetch(_LOOK, limit, timeout=LONG_TIMEOUT)]

    async def put_off(self, later: Sequence[NextLook]) -> None:
        await self._database.fetch(*_PUT_OFF(later=later), timeout=LONG_TIMEOUT)

    async def discard(self, keys: Sequence[str]) -> None:
        """Forgets those that no longer wait."""
        await self._database.fetch(_DISCARD, keys, timeout=LONG_TIMEOUT)

    async def send_first(self, first: Sequence[NextLook]) -> None:
        """Each goes by itself, and keeps its window open."""
        await self._database.fetch(*_SEND_FIRST(first=first), timeout=LONG_TIMEOUT)

    async def close(self, digests: Sequence[tuple[Closing, NewRow]]) -> None:
        """Stores each digest, unless its series has only one item, which then goes by itself."""
        closing, rows = zip(*digests, strict=True)
        await self._database.fetch(*_CLOSE(closing=closing, new=rows), timeout=LONG_TIMEOUT)
