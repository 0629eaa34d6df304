"""Receipts, and the events that wait to be turned into callbacks."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from shared.db.database import Database

_TAKE = """
WITH taken AS (
    UPDATE callbacks SET due_at = now() + interval '10 seconds' WHERE id = ANY(ARRAY(
        SELECT id FROM callbacks WHERE due_at <= now() ORDER BY due_at LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING *
)
SELECT taken.id::text, at, event, detail, n.* FROM taken, LATERAL (
    SELECT client, id, correlation_id, lane, traceparent, callback_url FROM notifications
    WHERE key = taken.key LIMIT 1
) n ORDER BY at
"""

_CLEAR = "DELETE FROM callbacks WHERE id = ANY($1::uuid[])"

# A provider may post one receipt twice.
_RECEIPT = """
WITH audited AS (
    INSERT INTO events (key, kind, detail) SELECT $1, 'receipt', $2
    WHERE NOT EXISTS (SELECT FROM events WHERE key = $1::uuid AND kind = 'receipt' AND detail = $2::jsonb)
    RETURNING key, detail
)
INSERT INTO callbacks (key, event, detail)
SELECT key, 'notification.receipt', jsonb_build_object('receipt', detail) FROM audited
WHERE (SELECT calls_back FROM states WHERE key = $1)
"""


class Callback(NamedTuple):
    id: str
    at: datetime
    event: str
    detail: dict[str, Any]
    client: str
    notification_id: str
    correlation_id: str | None
    lane: str
    traceparent: str | None
    url: str


class CallbackStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def take(self, limit: int) -> list[Callback]:
        rows = await self._database.fetch(_TAKE, limit)
        return [Callback(id_, at, event, json.loads(detail), *rest) for id_, at, event, detail, *rest in rows]

    async def clear(self, ids: Sequence[str]) -> None:
        await self._database.fetch(_CLEAR, ids)

    async def add_receipt(self, key: str, detail: dict[str, Any]) -> None:
        await self._database.fetch(_RECEIPT, key, json.dumps(detail))
