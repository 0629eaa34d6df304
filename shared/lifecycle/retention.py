"""Deletes what is too old."""

from datetime import datetime

from shared.db.database import LONG_TIMEOUT, Store
from shared.lifecycle.attachments import DELETE_UNUSED_FILES, delete_attachments
from shared.lifecycle.sql import DONE
from shared.lifecycle.states import Status
from shared.model.keys import first_key_at

# A dead letter still waits for the operator, and a callback for its job.
_PRUNE = f"""
WITH page AS (
    SELECT key FROM states WHERE status = $1 AND key > $2::uuid AND key < $3::uuid ORDER BY key LIMIT $5
), old AS (
    DELETE FROM states WHERE key = ANY(ARRAY(
        SELECT key FROM states s WHERE key = ANY(ARRAY(SELECT key FROM page))
          AND phase = {DONE} AND updated_at < $4
          AND NOT EXISTS (SELECT FROM dead_letters WHERE key = s.key OFFSET 0)
          AND NOT EXISTS (SELECT FROM callbacks WHERE key = s.key OFFSET 0)
        FOR UPDATE SKIP LOCKED
    ))
    RETURNING key
), contents AS (
    DELETE FROM notifications WHERE key = ANY(ARRAY(SELECT key FROM old)) RETURNING key, client, address_hashes
), unindexed AS (
    DELETE FROM address_index r USING (SELECT key, client, unnest(address_hashes) AS address_hash FROM contents) gone
    WHERE (r.address_hash, r.client, r.key) = (gone.address_hash, gone.client, gone.key)
), calls AS (
    DELETE FROM attempts WHERE key = ANY(ARRAY(SELECT key FROM old))
), steps AS (
    DELETE FROM events WHERE key = ANY(ARRAY(SELECT key FROM old))
), unread AS (
    DELETE FROM sensitive_contents WHERE key = ANY(ARRAY(SELECT key FROM old))
), {delete_attachments("SELECT key FROM old")}
SELECT max(key::text), (SELECT count(*) FROM old) FROM page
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

    async def prune_rowless_events(self, before: datetime, limit: int) -> int:
        return len(await self._database.fetch(_PRUNE_ROWLESS_EVENTS, before, limit, timeout=LONG_TIMEOUT))
