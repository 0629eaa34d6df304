"""The marks that say a notification or a dead letter still has to be published."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from shared.db.batcher import MAX_BATCH_BYTES, columns
from shared.db.database import LONG_TIMEOUT, Database
from shared.lifecycle.records import DeadLetter, Priority, QueueMessage
from shared.lifecycle.states import UNFINISHED, DeadReason, Status

#: How long a publisher has for its confirm before a relay publishes the same mark again.
PUBLISH_GRACE = 5.0

_GRACE = f"interval '{PUBLISH_GRACE} seconds'"

# Taking a claimed row revokes the claim: its lease has run out.
_TAKE = f"""
WITH locked AS (
    SELECT key, phase FROM states WHERE priority IN ({", ".join(map(str, Priority))}) AND due_at <= now()
    ORDER BY priority, due_at LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED
), due AS (
    SELECT key, phase FROM (
        SELECT key, phase, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS bytes_before
        FROM locked, LATERAL (SELECT octet_length(body) AS size FROM notifications WHERE key = locked.key LIMIT 1) n
    ) sized WHERE bytes_before < {MAX_BATCH_BYTES}
), taken AS (
    UPDATE states s SET
        phase = 'ready', version = version + 1, crashes = crashes + (due.phase = 'claimed')::int,
        updated_at = CASE due.phase WHEN 'claimed' THEN now() ELSE updated_at END,
        due_at = now() + {_GRACE}, status = CASE status WHEN 'scheduled' THEN 'queued' ELSE status END
    FROM due WHERE s.key = due.key
    RETURNING s.key, s.version, s.epoch, s.retry_count, s.priority
), noted AS (
    INSERT INTO events (key, kind, detail) SELECT key, 'claim-expired', '{{}}' FROM due WHERE phase = 'claimed'
)
SELECT key::text, version, epoch, retry_count, n.* FROM taken, LATERAL (
    SELECT lane, id, correlation_id, traceparent, convert_to(body, 'UTF8') FROM notifications
    WHERE key = taken.key LIMIT 1
) n ORDER BY priority, taken.key
"""

# A locked row is changing hands, which replaces its mark anyway.
_CLEAR = """
UPDATE states SET due_at = NULL WHERE key = ANY(ARRAY(
    SELECT s.key FROM unnest($1::uuid[], $2::int[]) AS confirmed (key, version), LATERAL (
        SELECT key FROM states WHERE key = confirmed.key AND version = confirmed.version
        FOR NO KEY UPDATE SKIP LOCKED
    ) s
))
"""

_TAKE_LETTERS = f"""
WITH locked AS (
    SELECT id, coalesce(octet_length(body), (SELECT octet_length(body) FROM notifications WHERE key = d.key)) AS size
    FROM dead_letters d WHERE due_at <= now() ORDER BY due_at LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED
), taken AS (
    UPDATE dead_letters SET due_at = now() + {_GRACE}, published_at = now() WHERE id = ANY(ARRAY(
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

# A retry keeps its time, and a row with a claim or a parking place is already in the outbox.
_MARK_AGAIN = """
WITH page AS (
    SELECT key, phase FROM states WHERE key > $1::uuid AND status = $3 ORDER BY key LIMIT $2 FOR NO KEY UPDATE
), marked AS (
    UPDATE states s SET version = version + 1, due_at = greatest(now(), retry_at)
    FROM page WHERE s.key = page.key AND page.phase = 'ready'
)
SELECT key::text, true FROM page
"""

# The copy that still waits in its retry queue finds the row sent, or a try ahead, when it comes back.
_RETRY_NOW = """
WITH page AS (
    SELECT key, retry_at IS NOT NULL AND phase <> 'claimed' AND ($3::text IS NULL OR EXISTS (
        SELECT FROM attempts a
        WHERE a.key = s.key AND a.channel = $3 AND a.outcome = 'transient'
          AND a.epoch = s.epoch AND a.try_number = s.try_number - 1
        OFFSET 0
    )) AS chosen
    FROM states s WHERE key > $1::uuid AND status = 'retrying' ORDER BY key LIMIT $2 FOR NO KEY UPDATE
), marked AS (
    UPDATE states s SET version = version + 1, due_at = now(), retry_at = NULL
    FROM page WHERE s.key = page.key AND chosen
), noted AS (
    INSERT INTO events (key, kind, detail) SELECT key, 'released', '{}' FROM page WHERE chosen
)
SELECT key::text, chosen FROM page
"""


_LANES_IN_USE = f"""
SELECT DISTINCT lane FROM states JOIN notifications USING (key)
WHERE status IN ({", ".join(f"'{status}'" for status in sorted(UNFINISHED))}) ORDER BY lane
"""


class DueLetter(NamedTuple):
    letter: DeadLetter
    copy: QueueMessage | None


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def take(self, limit: int) -> list[QueueMessage]:
        return [QueueMessage(*row) for row in await self._database.fetch(_TAKE, limit)]

    async def clear(self, confirmed: Sequence[tuple[str, int]]) -> None:
        """Clears each (key, version) only if that version is still the row's."""
        # In pieces, since a claim waits for the statement that has locked its row.
        size = self._database.batch_size
        for start in range(0, len(confirmed), size):
            await self._database.fetch(_CLEAR, *columns(confirmed[start : start + size], 2))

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

    async def requeue_unfinished(self) -> int:
        """Puts every unfinished notification back in the outbox, and counts them."""
        return sum(
            [
                await self._database.in_pages(_MARK_AGAIN, status)
                for status in (Status.QUEUED, Status.RETRYING)
            ]
        )

    async def lanes_in_use(self) -> list[str]:
        return [row[0] for row in await self._database.fetch(_LANES_IN_USE, timeout=LONG_TIMEOUT)]

    async def retry_now(self, channel: str | None) -> int:
        return await self._database.in_pages(_RETRY_NOW, channel)
