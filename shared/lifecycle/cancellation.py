"""Ends notifications unsent, wherever they wait. Their copies in the queues are then spare."""

from collections.abc import Sequence
from typing import NamedTuple

from shared.db.batcher import Batcher
from shared.db.database import Database
from shared.lifecycle.states import DeadReason, Status
from shared.settings import DeliverySettings, load

#: In seconds, added to the send timeout: the time for a call's outcome to be committed.
_COMMIT_GRACE = 5.0

_END = "phase = 'done', version = version + 1, due_at = NULL, retry_at = NULL, waits_for = NULL, updated_at = now()"

# A claimed row is left to its holder, who makes no call after the expiry. A replayed row becomes a dead letter
# again, whose id is the time followed by the random part of the row's key.
_EXPIRE = f"""
WITH ended AS (
    UPDATE states SET {_END},
        status = CASE WHEN cancel_requested THEN 'cancelled' WHEN epoch > 0 THEN 'failed' ELSE 'expired' END,
        error = coalesce(error, CASE WHEN epoch > 0 AND NOT cancel_requested THEN 'it expired while its replay waited' END)
    WHERE key = ANY(ARRAY(
        SELECT key FROM states WHERE expires_at <= now() AND phase <> 'done' AND phase <> 'claimed'
        ORDER BY expires_at LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING key, status, channel, destination, error, try_number
), buried AS (
    INSERT INTO dead_letters (id, key, reason, channel, destination, error, retry_count, lane, client, message_id)
    SELECT (lpad(to_hex((date_part('epoch', now()) * 1000)::bigint), 12, '0') || right(key::text, 23))::uuid,
           key, '{DeadReason.RETRIES_EXHAUSTED}', channel, destination, error, try_number, n.*
    FROM ended e, LATERAL (SELECT lane, client, id FROM notifications WHERE key = e.key LIMIT 1) n
    WHERE status = 'failed'
    RETURNING key, reason
)
INSERT INTO events (key, kind, detail)
SELECT key, status, '{{}}' FROM ended WHERE status <> 'failed'
UNION ALL SELECT key, 'dead', jsonb_build_object('reason', reason) FROM buried
RETURNING 1
"""

# A revoked claim's call may still be open for a while. A failed row is marked too, so that no replay sends it.
_CANCEL = f"""
WITH locked AS (
    SELECT key, phase, status, version AS found_version,
           phase = 'claimed'
           OR (phase <> 'done' AND crashes > 0 AND updated_at > now() - $3::float8 * interval '1 s') AS open
    FROM states WHERE key = ANY($1::uuid[]) ORDER BY key FOR NO KEY UPDATE
), cancelled AS (
    UPDATE states s SET {_END}, status = 'cancelled'
    FROM locked l WHERE s.key = l.key AND l.phase <> 'done' AND NOT l.open
    RETURNING s.key
), noted AS (
    INSERT INTO events (key, kind, detail) SELECT key, 'cancelled', '{{}}' FROM cancelled
), asked AS (
    UPDATE states s SET cancel_requested = true, expires_at = '-infinity'
    FROM locked l WHERE s.key = l.key AND (l.open OR l.status = 'failed') AND $2
)
SELECT key::text, status, open, found_version FROM locked
"""

# Apart from _CANCEL, whose snapshot lacks a letter that was committed while it waited for the row. It locks the
# row before the letter, as a replay does, so only one of the two finds that version.
_CANCEL_FAILED = f"""
WITH cancelled AS (
    UPDATE states SET {_END}, status = 'cancelled' WHERE key = $1::uuid AND version = $2 RETURNING key
), discarded AS (
    DELETE FROM dead_letters WHERE key = (SELECT key FROM cancelled) RETURNING 1
)
INSERT INTO events (key, kind, detail) SELECT key, 'cancelled', '{{}}' FROM cancelled
RETURNING EXISTS (SELECT FROM discarded)
"""

_OF_CAMPAIGN = """
SELECT key::text FROM notifications
WHERE correlation_id = $1 AND key < $2::uuid AND coalesce(client = $3, true) ORDER BY key DESC LIMIT $4
"""


class Found(NamedTuple):
    """A row as a cancel found it."""

    status: Status
    claimed: bool
    version: int
    letter_discarded: bool = False


class Cancellation:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.call_seconds = load(DeliverySettings).send_timeout + _COMMIT_GRACE
        self._cancel_unfinished = Batcher(self._cancel_each, database.batch_size, identity=str).submit

    async def cancel(self, key: str) -> Found | None:
        """Leaves a claimed row alone, and discards a failed one's dead letter. None if the row is gone."""
        while (found := await self._cancel_unfinished(key)) and found.status is Status.FAILED:
            for (discarded,) in await self._database.fetch(_CANCEL_FAILED, key, found.version):
                return found._replace(letter_discarded=discarded)
        return found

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
        rows = await self._database.fetch(_CANCEL, keys, insist, self.call_seconds)
        return {key: Found(Status(status), claimed, version) for key, status, claimed, version in rows}
