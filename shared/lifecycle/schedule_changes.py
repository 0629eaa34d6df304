"""Wakes what waits once a zone, quiet hours or a digest's rule has changed, so that its time is worked out again."""

from shared.db.database import LONG_TIMEOUT, Store
from shared.lifecycle import sql
from shared.lifecycle.sql import PARKED

#: The seconds between passes. The later ones are for what was being handled with the old settings during the first.
_GAPS = [2.0, 15.0, 120.0]

_WAKE = f"""
WITH due AS MATERIALIZED (
    SELECT recipient_key, ($2::float8[])[passes + 1] AS gap FROM schedule_changes WHERE due_at <= now()
    ORDER BY due_at LIMIT $1 FOR UPDATE SKIP LOCKED
), held AS (
    UPDATE states SET due_at = now() WHERE key = ANY(ARRAY(SELECT s.key FROM due, LATERAL (
        SELECT key FROM states WHERE phase = {PARKED} AND waits_for = '{sql.QUIET_HOURS}' || recipient_key
        FOR NO KEY UPDATE SKIP LOCKED
    ) s))
), items AS (
    UPDATE digest_items SET due_at = greatest(now(), joins_at) WHERE key = ANY(ARRAY(SELECT i.key FROM due, LATERAL (
        SELECT key FROM digest_items
        WHERE digest IS NULL AND NOT went_first AND series > recipient_key || ' ' AND series < recipient_key || '!'
        FOR NO KEY UPDATE SKIP LOCKED
    ) i))
), put_off AS (
    UPDATE schedule_changes c SET passes = passes + 1, due_at = {sql.after("gap")}
    FROM due WHERE c.recipient_key = due.recipient_key AND gap IS NOT NULL
), finished AS (
    DELETE FROM schedule_changes WHERE recipient_key = ANY(ARRAY(SELECT recipient_key FROM due WHERE gap IS NULL))
)
SELECT count(*) FROM due
"""

_WAKE_CATEGORY = """
WITH page AS MATERIALIZED (
    SELECT DISTINCT series FROM digest_items WHERE digest IS NULL AND series > $1 ORDER BY series LIMIT $2
), woken AS (
    UPDATE digest_items SET due_at = greatest(now(), joins_at) WHERE key = ANY(ARRAY(SELECT i.key FROM page, LATERAL (
        SELECT key FROM digest_items i WHERE series = page.series AND digest IS NULL AND NOT went_first
          AND (SELECT (client, category) = ($3, $4) FROM notifications WHERE key = i.key)
        FOR NO KEY UPDATE SKIP LOCKED
    ) i))
)
SELECT max(series) FROM page
"""


class ScheduleChanges(Store):
    async def apply(self, limit: int) -> int:
        return int((await self._database.fetch(_WAKE, limit, _GAPS, timeout=LONG_TIMEOUT))[0][0])

    async def wake_items(self, client: str, category: str) -> None:
        after, size = "", self._database.batch_size
        while after is not None:
            [(after,)] = await self._database.fetch(
                _WAKE_CATEGORY, after, size, client, category, timeout=LONG_TIMEOUT
            )
