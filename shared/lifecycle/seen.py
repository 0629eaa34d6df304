"""Records that a person has seen a notification."""

from collections.abc import Sequence

from shared.db.database import LONG_TIMEOUT, Store
from shared.lifecycle.sql import DONE
from shared.model.notification import Strategy

# Whoever has seen a digest has seen its items. The request to cancel makes the stop outlast a crash.
_MARK = f"""
WITH locked AS MATERIALIZED (
    SELECT key, seen_at IS NULL AS is_new, phase <> {DONE} AND key = ANY($1::uuid[]) AND (
        SELECT body::json ->> 'strategy' = '{Strategy.UNTIL_SEEN}' FROM notifications WHERE key = s.key
    ) IS TRUE AS escalates
    FROM states s WHERE key = ANY($1 || ARRAY(SELECT key FROM digest_items WHERE digest = ANY($1)))
    ORDER BY key FOR NO KEY UPDATE
), marked AS (
    UPDATE states s SET seen_at = now(), cancel_requested = cancel_requested OR escalates
    FROM locked l WHERE s.key = l.key AND is_new
    RETURNING s.key, calls_back, flow
), called_back AS (
    INSERT INTO callbacks (key, event, detail, client)
    SELECT key, 'notification.seen', '{{}}', split_part(flow, ' ', 1) FROM marked WHERE calls_back
), noted AS (
    INSERT INTO events (key, kind, detail) SELECT key, 'seen', '{{}}' FROM marked
)
SELECT key::text FROM locked WHERE escalates
"""


class SeenStore(Store):
    async def mark(self, keys: Sequence[str]) -> list[str]:
        """Only the first time counts. Returns those that are escalations and have not ended."""
        return [key for (key,) in await self._database.fetch(_MARK, keys, timeout=LONG_TIMEOUT)]
