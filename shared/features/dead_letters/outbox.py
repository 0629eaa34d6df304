"""The outbox entries of dead letters: those that still have to be published to `dlq`, or to their work queue."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from shared.db.batcher import MAX_BATCH_BYTES
from shared.db.database import Database
from shared.lifecycle.outbox import PUBLISH_GRACE
from shared.model.messages import DeadLetter, DeadReason, QueueMessage

_TAKE_LETTERS = f"""
WITH locked AS (
    SELECT id, coalesce(octet_length(body), (SELECT octet_length(body) FROM notifications WHERE key = d.key)) AS size
    FROM dead_letters d WHERE due_at <= now() ORDER BY due_at LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED
), taken AS (
    UPDATE dead_letters SET due_at = now() + interval '{PUBLISH_GRACE} seconds', published_at = now()
    WHERE id = ANY(ARRAY(
        SELECT id FROM (SELECT id, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS bytes_before FROM locked) sized
        WHERE bytes_before < {MAX_BATCH_BYTES}
    ))
    RETURNING *
)
SELECT d.id::text AS letter_id, d.key::text, reason, d.lane, error, retry_count, headers, d.body, properties,
       replaying, n.id, correlation_id, traceparent, convert_to(n.body, 'UTF8') AS stored_body, epoch
FROM taken d LEFT JOIN LATERAL (
    SELECT n.*, s.epoch FROM notifications n JOIN states s USING (key) WHERE key = d.key LIMIT 1
) n ON true ORDER BY d.id
"""

# A replayed letter is gone once its work queue has it, and is listed again if that queue refuses it.
_CLEAR_LETTERS = """
WITH replayed AS (
    DELETE FROM dead_letters WHERE id = ANY($2::uuid[])
), refused AS (
    UPDATE dead_letters SET replaying = false, due_at = now() WHERE id = ANY($3::uuid[])
)
UPDATE dead_letters SET due_at = NULL WHERE id = ANY(ARRAY(
    SELECT id FROM dead_letters WHERE id = ANY($1::uuid[]) AND NOT replaying FOR NO KEY UPDATE SKIP LOCKED
))
"""


class DueLetter(NamedTuple):
    letter: DeadLetter
    copy: QueueMessage | None


class DeadLetterOutbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def take_letters(self, limit: int) -> list[DueLetter]:
        due = []
        for row in await self._database.fetch(_TAKE_LETTERS, limit):
            letter = DeadLetter(
                id=row["letter_id"],
                key=row["key"],
                reason=DeadReason(row["reason"]),
                lane=row["lane"],
                error=row["error"],
                retry_count=row["retry_count"],
                headers=json.loads(row["headers"]),
                body=row["body"],
                properties=row["properties"],
                replaying=row["replaying"],
            )
            copy = letter.key and QueueMessage(
                key=letter.key,
                version=0,
                epoch=row["epoch"],
                retry_count=letter.retry_count or 0,
                lane=letter.lane,
                id=row["id"],
                correlation_id=row["correlation_id"],
                traceparent=row["traceparent"],
                body=row["stored_body"],
            )
            due.append(DueLetter(letter, copy or None))
        return due

    async def clear_letters(
        self, in_dlq: Sequence[str], replayed: Sequence[str], refused: Sequence[str]
    ) -> None:
        await self._database.fetch(_CLEAR_LETTERS, in_dlq, replayed, refused)
