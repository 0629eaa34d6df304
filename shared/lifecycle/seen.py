"""Records that a person has seen a notification."""

from collections.abc import Sequence

from shared.db.database import LONG_TIMEOUT, Store
from shared.lifecycle.sql import CLAIMED, DONE, FAILED
from shared.model.notification import Strategy

# Whoever has seen a digest has seen its items. The request to cancel makes the stop outlast a crash,
# and rules out a replay.
_MARK = f"""
WITH locked AS MATERIALIZED (
    SELECT key, seen_at IS NULL AS is_new, (phase <> {DONE} OR status = {FAILED}) AND key = ANY($1::uuid[]) AND (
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

_SEEN_DIGESTS = """
SELECT digest::text FROM (SELECT DISTINCT digest FROM digest_items WHERE key = ANY($1::uuid[])) d
WHERE digest IS NOT NULL AND NOT EXISTS (
    SELECT FROM digest_items i WHERE digest = d.digest
      AND (SELECT seen_at IS NULL FROM states WHERE key = i.key) OFFSET 0
)
"""

_LEASED = f"SELECT FROM states WHERE key = ANY($1::uuid[]) AND phase || '' = {CLAIMED} AND due_at > now()"


class SeenStore(Store):
    async def mark(self, keys: Sequence[str]) -> list[str]:
        """Only the first time counts. Returns the escalations that are to be stopped."""
        escalating = await self._keys(_MARK, keys)
        # A digest has been seen once all its items have.
        if digests := await self._keys(_SEEN_DIGESTS, keys):
            escalating += await self._keys(_MARK, digests)
        return escalating

    async def may_call(self, keys: Sequence[str]) -> bool:
        """Whether any is claimed with a lease that has not run out."""
        return bool(await self._database.fetch(_LEASED, keys))

    async def _keys(self, statement: str, keys: Sequence[str]) -> list[str]:
        return [key for (key,) in await self._database.fetch(statement, keys, timeout=LONG_TIMEOUT)]
