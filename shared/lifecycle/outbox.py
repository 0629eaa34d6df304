"""The outbox. A row's `due_at` is its entry: the time at which its queue message has to be published."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

import sqlalchemy as sa

from shared.db.batcher import MAX_BATCH_BYTES, Batcher
from shared.db.database import LONG_TIMEOUT, Database
from shared.db.schema import notifications, states
from shared.db.statement import Statement
from shared.lifecycle import sql
from shared.lifecycle.records import Priority
from shared.lifecycle.sql import CLAIMED, PARKED, QUEUED, READY, RETRYING, SCHEDULED
from shared.lifecycle.states import UNFINISHED, Status
from shared.model.keys import Key
from shared.model.messages import QueueMessage
from shared.model.outcome import Result

#: How long a publisher has for its confirm before the same entry is published again.
PUBLISH_GRACE = 5.0


class Postponement(NamedTuple):
    key: Key
    epoch: int
    delay: float


class Published(NamedTuple):
    key: Key
    version: int


# Taking a claimed row revokes the claim: its lease has run out.
_TAKE = f"""
WITH locked AS (
    SELECT key, phase FROM states WHERE priority IN ({", ".join(map(str, Priority))}) AND due_at <= now()
    ORDER BY priority, due_at LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED
), due AS (
    SELECT key, phase = {CLAIMED} AS has_crashed FROM (
        SELECT key, phase, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS bytes_before
        FROM locked, LATERAL (SELECT octet_length(body) AS size FROM notifications WHERE key = locked.key LIMIT 1) n
    ) sized WHERE bytes_before < {MAX_BATCH_BYTES}
), taken AS (
    UPDATE states s SET {sql.move_to(READY, f"CASE status WHEN {SCHEDULED} THEN {QUEUED} ELSE status END")},
        due_at = {sql.after(str(PUBLISH_GRACE))}, crashes = crashes + has_crashed::int,
        updated_at = CASE WHEN has_crashed THEN now() ELSE updated_at END
    FROM due WHERE s.key = due.key
    RETURNING s.key, s.version, s.epoch, s.retry_count, s.priority
), noted AS (
    INSERT INTO events (key, kind, detail) SELECT key, 'claim-expired', '{{}}' FROM due WHERE has_crashed
)
SELECT key::text, version, epoch, retry_count, n.* FROM taken, LATERAL (
    SELECT lane, id, correlation_id, traceparent, convert_to(body, 'UTF8') FROM notifications
    WHERE key = taken.key LIMIT 1
) n ORDER BY priority, taken.key
"""

# A locked row is in a transition, which replaces its entry anyway.
_CLEAR = Statement(
    """
UPDATE states SET due_at = NULL WHERE key = ANY(ARRAY(
    SELECT s.key FROM @confirmed, LATERAL (
        SELECT key FROM states WHERE key = confirmed.key AND version = confirmed.version
        FOR NO KEY UPDATE SKIP LOCKED
    ) s
))
""",
    confirmed=Published,
)

_POSTPONE = Statement(
    f"""
WITH locked AS (
    SELECT key, epoch, phase, retry_at FROM states WHERE key = ANY(@asked.key) ORDER BY key FOR NO KEY UPDATE
)
UPDATE states s SET {sql.move_to(PARKED)}, waits_for = NULL, due_at = greatest(l.retry_at, {sql.after("delay")})
FROM locked l JOIN @asked USING (key, epoch) WHERE s.key = l.key AND l.phase = {READY}
""",
    asked=Postponement,
)

_RELEASE = f"""
UPDATE states SET due_at = now() WHERE key = ANY(ARRAY(
    SELECT parked.key FROM unnest($1::text[], $2::int[]) AS allowed (name, count), LATERAL (
        SELECT key FROM states
        WHERE phase = {PARKED} AND waits_for = allowed.name AND coalesce(due_at > now(), true)
        ORDER BY priority, key LIMIT allowed.count FOR NO KEY UPDATE SKIP LOCKED
    ) parked
    WHERE NOT EXISTS (SELECT FROM pauses WHERE destination = allowed.name AND until > now())
))
"""

# A retry keeps its time, and a claimed or parked row is in the outbox already.
_REQUEUE = f"""
WITH page AS (
    SELECT key, phase FROM states WHERE key > $1::uuid AND status = $3 ORDER BY key LIMIT $2 FOR NO KEY UPDATE
), requeued AS (
    UPDATE states s SET version = version + 1, due_at = greatest(now(), retry_at)
    FROM page WHERE s.key = page.key AND page.phase = {READY}
)
SELECT key::text, true FROM page
"""

# The message that still waits in its retry queue finds the row sent, or a try ahead, when it comes back.
_RETRY_NOW = f"""
WITH page AS (
    SELECT key, retry_at IS NOT NULL AND phase <> {CLAIMED} AND ($3::text IS NULL OR EXISTS (
        SELECT FROM attempts a
        WHERE a.key = s.key AND a.channel = $3 AND a.outcome = '{Result.TRANSIENT}'
          AND a.epoch = s.epoch AND a.try_number = s.try_number - 1
        OFFSET 0
    )) AS chosen
    FROM states s WHERE key > $1::uuid AND status = {RETRYING} ORDER BY key LIMIT $2 FOR NO KEY UPDATE
), requeued AS (
    UPDATE states s SET version = version + 1, due_at = now(), retry_at = NULL
    FROM page WHERE s.key = page.key AND chosen
), noted AS (
    INSERT INTO events (key, kind, detail) SELECT key, 'released', '{{}}' FROM page WHERE chosen
)
SELECT key::text, chosen FROM page
"""


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database
        #: Parks an unclaimed row, so that its queue message can be acked.
        self.postpone = Batcher(self._postpone, database.batch_size, attrgetter("key")).submit

    async def take(self, limit: int) -> list[QueueMessage]:
        return [QueueMessage(*row) for row in await self._database.fetch(_TAKE, limit)]

    async def clear(self, confirmed: Sequence[Published]) -> None:
        """Clears each entry only if that version is still the row's."""
        # In pieces, since a claim waits for the statement that has locked its row.
        size = self._database.batch_size
        for start in range(0, len(confirmed), size):
            await self._database.fetch(*_CLEAR(confirmed=confirmed[start : start + size]))

    async def release(self, counts: Mapping[str, int]) -> None:
        """Makes up to so many of the parked rows that wait for each name due now, the most urgent first."""
        await self._database.fetch(_RELEASE, list(counts), list(counts.values()))

    async def requeue_unfinished(self) -> int:
        """Puts every unfinished notification back in the outbox, and counts them."""
        return sum(
            [await self._database.in_pages(_REQUEUE, each) for each in (Status.QUEUED, Status.RETRYING)]
        )

    async def retry_now(self, channel: str | None) -> int:
        return await self._database.in_pages(_RETRY_NOW, channel)

    async def lanes_in_use(self) -> list[str]:
        lane = notifications.c.lane
        query = (
            sa.select(lane)
            .distinct()
            .where(states.c.key == notifications.c.key, states.c.status.in_(UNFINISHED))
        )
        return [row[0] for row in await self._database.run(query.order_by(lane), LONG_TIMEOUT)]

    async def _postpone(self, asked: list[Postponement]) -> list[None]:
        await self._database.fetch(*_POSTPONE(asked=asked))
        return [None] * len(asked)
