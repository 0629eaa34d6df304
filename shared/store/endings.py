"""Ends notifications unsent, wherever they wait. Their copies in the queues are then spare."""

from collections.abc import Sequence
from typing import NamedTuple

from shared.model.status import Status
from shared.store.batcher import Batcher
from shared.store.database import Database

_END = "phase = 'done', version = version + 1, due_at = NULL, retry_at = NULL, waits_for = NULL, updated_at = now()"

# A claimed row is left to its holder, who makes no call after the expiry.
_EXPIRE = f"""
WITH ended AS (
    UPDATE states SET {_END}, status = CASE WHEN cancel_asked THEN 'cancelled' ELSE 'expired' END
    WHERE key = ANY(ARRAY(
        SELECT key FROM states WHERE expires_at <= now() AND phase <> 'done' AND phase <> 'claimed'
        ORDER BY expires_at LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING key, status
)
INSERT INTO events (key, kind, detail) SELECT key, status, '{{}}' FROM ended RETURNING 1
"""

# A revoked claim's call may still be open for a while. A failed row is marked too, so that no replay sends it.
_CANCEL = f"""
WITH locked AS (
    SELECT key, phase, status,
           phase = 'claimed' OR (phase <> 'done' AND crashes > 0 AND updated_at > now() - interval '20 s') AS open
    FROM states WHERE key = ANY($1::uuid[]) ORDER BY key FOR NO KEY UPDATE
), cancelled AS (
    UPDATE states s SET {_END}, status = 'cancelled'
    FROM locked l WHERE s.key = l.key AND l.phase <> 'done' AND NOT l.open
    RETURNING s.key
), noted AS (
    INSERT INTO events (key, kind, detail) SELECT key, 'cancelled', '{{}}' FROM cancelled
), asked AS (
    UPDATE states s SET cancel_asked = true, expires_at = '-infinity'
    FROM locked l WHERE s.key = l.key AND (l.open OR l.status = 'failed') AND $2
)
SELECT key::text, status, open FROM locked
"""

_OF_CAMPAIGN = """
SELECT key::text FROM notifications
WHERE correlation_id = $1 AND key < $2::uuid AND coalesce(client = $3, true) ORDER BY key DESC LIMIT $4
"""


class Found(NamedTuple):
    """A row as a cancel found it."""

    status: Status
    claimed: bool


class Endings:
    def __init__(self, database: Database) -> None:
        self._database = database
        #: Leaves a claimed row alone. None if the row is gone.
        self.cancel = Batcher(self._cancel_each, database.batch_size, identity=str).submit

    async def expire(self, limit: int) -> int:
        return len(await self._database.fetch(_EXPIRE, limit))

    async def stop(self, keys: Sequence[str]) -> list[Found]:
        """Cancels the rows. One that is claimed is cancelled when its try ends, unless that try finishes it."""
        return list((await self._cancel(keys, insist=True)).values())

    async def keys_of_campaign(self, client: str | None, correlation_id: str, before: str) -> list[str]:
        rows = await self._database.fetch(
            _OF_CAMPAIGN, correlation_id, before, client, self._database.batch_size
        )
        return [row[0] for row in rows]

    async def _cancel_each(self, keys: list[str]) -> list[Found | None]:
        return list(map((await self._cancel(keys, insist=False)).get, keys))

    async def _cancel(self, keys: Sequence[str], *, insist: bool) -> dict[str, Found]:
        rows = await self._database.fetch(_CANCEL, keys, insist)
        return {key: Found(Status(status), claimed) for key, status, claimed in rows}
