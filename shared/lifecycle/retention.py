"""Deletes what is too old."""

from datetime import datetime

from shared.db.database import LONG_TIMEOUT, Store
from shared.db.inbox_writes import remove_items
from shared.lifecycle.addressees import unindex
from shared.lifecycle.attachments import DELETE_UNUSED_FILES, delete_attachments
from shared.lifecycle.sql import DONE
from shared.lifecycle.states import UNFINISHED, Status
from shared.model.broadcast import BroadcastState
from shared.model.keys import first_key_at

# For the row `s` of `states`. A dead letter still waits for the operator, and a callback for its job.
_IS_OLD = f"""phase = {DONE} AND updated_at < {{}}
          AND NOT EXISTS (SELECT FROM dead_letters WHERE key = s.key OFFSET 0)
          AND NOT EXISTS (SELECT FROM callbacks WHERE key = s.key OFFSET 0)"""

# A broadcast's notifications stay until they have been counted, and items for as long as their digest.
_PRUNE = f"""
WITH page AS (
    SELECT key FROM states WHERE status = $1 AND key > $2::uuid AND key < $3::uuid ORDER BY key LIMIT $5
), old AS (
    DELETE FROM states WHERE key = ANY(ARRAY(
        SELECT key FROM states s WHERE key = ANY(ARRAY(SELECT key FROM page))
          AND {_IS_OLD.format("$4")}
          AND NOT EXISTS (
              SELECT FROM broadcasts WHERE key = (left(s.key::text, -8) || '00000000')::uuid AND final_counts IS NULL
              OFFSET 0
          )
          AND NOT EXISTS (
              SELECT FROM states WHERE key = (SELECT digest FROM digest_items WHERE key = s.key) OFFSET 0
          )
        FOR UPDATE SKIP LOCKED
    ))
    RETURNING key
), contents AS (
    DELETE FROM notifications WHERE key = ANY(ARRAY(SELECT key FROM old)) RETURNING key, client, address_hashes
), unindexed AS ({unindex("SELECT key, client, unnest(address_hashes) AS address_hash FROM contents")}
), calls AS (
    DELETE FROM attempts WHERE key = ANY(ARRAY(SELECT key FROM old))
), steps AS (
    DELETE FROM events WHERE key = ANY(ARRAY(SELECT key FROM old))
), unread AS (
    DELETE FROM sensitive_contents WHERE key = ANY(ARRAY(SELECT key FROM old))
), undigested AS (
    DELETE FROM digest_items WHERE key = ANY(ARRAY(SELECT key FROM old)) AND digest IS NOT NULL
), {remove_items("TABLE old")}, {delete_attachments("SELECT key FROM old")}
SELECT max(key::text), (SELECT count(*) FROM old) FROM page
"""

# These two are for the broadcast `b`.
_ITS_STATES = "states s WHERE s.key > b.key AND s.key <= (left(b.key::text, -8) || 'ffffffff')::uuid"
_MAKES_NO_MORE = f"due_at IS NULL AND (is_expanded OR state = '{BroadcastState.CANCELLED}')"

# One at a time, as each may have a million notifications.
_COUNT_BROADCAST = f"""
UPDATE broadcasts b SET final_counts = (
    SELECT jsonb_object_agg(status, count) FROM (SELECT status, count(*) FROM {_ITS_STATES} GROUP BY status) counted
)
WHERE key = (
    SELECT key FROM broadcasts b
    WHERE key > $1::uuid AND key < $2::uuid AND final_counts IS NULL AND {_MAKES_NO_MORE}
      AND NOT EXISTS (SELECT FROM {_ITS_STATES} AND status = ANY($4::text[]) OFFSET 0)
      AND EXISTS (SELECT FROM {_ITS_STATES} AND {_IS_OLD.format("$3")} OFFSET 0)
    ORDER BY key LIMIT 1
)
RETURNING key::text
"""

_PRUNE_BROADCASTS = f"""
WITH old AS (
    DELETE FROM broadcasts WHERE key = ANY(ARRAY(
        SELECT key FROM broadcasts b
        WHERE key < $1::uuid AND {_MAKES_NO_MORE} AND (starts_at < $2 OR state = '{BroadcastState.CANCELLED}')
          AND NOT EXISTS (SELECT FROM {_ITS_STATES} OFFSET 0)
        ORDER BY key LIMIT $3 FOR UPDATE SKIP LOCKED
    ))
    RETURNING key
), {delete_attachments("TABLE old")}
SELECT count(*) FROM old
"""

_PRUNE_ROWLESS_EVENTS = """
DELETE FROM events WHERE id = ANY(ARRAY(SELECT id FROM events WHERE key IS NULL AND at < $1 LIMIT $2)) RETURNING 1
"""


class Retention(Store):
    async def prune(self, status: Status, after: str, before: datetime, limit: int) -> tuple[str | None, int]:
        """One step. Returns where the next one starts, if there is one, and how many were deleted."""
        [(last, deleted)] = await self._database.fetch(
            _PRUNE, status, after, first_key_at(before), before, limit, timeout=LONG_TIMEOUT
        )
        await self._database.fetch(DELETE_UNUSED_FILES, timeout=LONG_TIMEOUT)
        return last, deleted

    async def count_broadcast(self, after: str, before: datetime) -> str | None:
        """Stores the counts of the next one that is over and has a notification to prune. Returns its key."""
        rows = await self._database.fetch(
            _COUNT_BROADCAST, after, first_key_at(before), before, list(UNFINISHED), timeout=LONG_TIMEOUT
        )
        return str(rows[0][0]) if rows else None

    async def prune_broadcasts(self, before: datetime, limit: int) -> int:
        """Those that are over and have no notification left."""
        [(deleted,)] = await self._database.fetch(
            _PRUNE_BROADCASTS, first_key_at(before), before, limit, timeout=LONG_TIMEOUT
        )
        await self._database.fetch(DELETE_UNUSED_FILES, timeout=LONG_TIMEOUT)
        return int(deleted)

    async def prune_rowless_events(self, before: datetime, limit: int) -> int:
        return len(await self._database.fetch(_PRUNE_ROWLESS_EVENTS, before, limit, timeout=LONG_TIMEOUT))
