"""Records what the RetryConsumer decides: a retry, or a dead letter."""

import json
from operator import attrgetter
from typing import Annotated, NamedTuple

from shared.db.batcher import Batcher
from shared.db.database import Database
from shared.db.statement import Statement
from shared.lifecycle import sql
from shared.lifecycle.outbox import PUBLISH_GRACE
from shared.lifecycle.sql import DONE, FAILED, PARKED, READY, SENT
from shared.model.keys import Key
from shared.model.messages import DeadLetter, DeadReason


class Deadline(NamedTuple):
    expires_in: float
    quick_retries: int  # how many it has had


class Step(NamedTuple):
    key: Key | None
    epoch: int
    retry_count: int  # the count after the step
    queue: str | None  # None past the last retry queue
    delay: float | None
    message_id: str | None
    #: If set, the row waits this long in the outbox, and not `delay` in `queue`.
    quick_delay: float | None = None


class _DeadLetterRow(NamedTuple):
    key: Key | None
    id: Key
    epoch: int
    reason: DeadReason
    lane: str
    error: str | None
    retry_count: int | None
    headers: Annotated[str, "jsonb"]
    message_id: str | None
    body: bytes | None
    properties: bytes | None


_DEADLINES = """
SELECT key::text, date_part('epoch', expires_at - now()), quick_retries FROM states
WHERE key = ANY($1::uuid[]) AND expires_at IS NOT NULL
"""

# Only the first message to take a step is audited; one without a row always is.
# The outbox entry is for a retry that does not come back on time: one message that finds its work queue missing or
# full makes RabbitMQ hold up the retry queue for three minutes. Its new version keeps a late confirm from
# clearing it.
_STEP = Statement(
    f"""
WITH locked AS (
    SELECT key, epoch, phase, retry_count FROM states WHERE key = ANY(@steps.key) ORDER BY key FOR NO KEY UPDATE
), first AS MATERIALIZED (
    SELECT steps.*, l.phase = {READY} AND quick_delay IS NOT NULL AS is_quick
    FROM @steps JOIN locked l USING (key, epoch) WHERE l.phase <> {DONE} AND l.retry_count < steps.retry_count
), in_retry_queue AS (
    UPDATE states s SET retry_count = first.retry_count, retry_at = {sql.after("delay")},
        version = version + (phase = {READY} AND try_number >= first.retry_count)::int,
        due_at = CASE
            WHEN phase = {READY} AND try_number >= first.retry_count THEN {sql.after(f"delay + {PUBLISH_GRACE}")}
            ELSE due_at
        END
    FROM first WHERE s.key = first.key AND NOT is_quick AND queue IS NOT NULL
), in_outbox AS (
    UPDATE states s SET {sql.move_to(PARKED)}, retry_count = first.retry_count, waits_for = NULL,
        quick_retries = least(quick_retries + 1, 1000),
        retry_at = {sql.after("quick_delay")}, due_at = {sql.after("quick_delay")}
    FROM first WHERE s.key = first.key AND is_quick
), noted AS (
    INSERT INTO events (key, kind, detail)
    SELECT key, 'routed', jsonb_strip_nulls(jsonb_build_object(
        'queue', CASE WHEN NOT is_quick THEN queue END, 'retryCount', retry_count,
        'delaySeconds', CASE WHEN is_quick THEN quick_delay ELSE delay END, 'messageId', message_id
    ))
    FROM (SELECT * FROM first UNION ALL SELECT *, false FROM @steps WHERE key IS NULL) AS audited
    WHERE queue IS NOT NULL OR is_quick
)
SELECT key::text FROM first WHERE is_quick
""",
    steps=Step,
)

# One conditional commit: the status, the dead letter and its outbox entry for `dlq`. A later step leaves none.
_DEAD_LETTER = Statement(
    f"""
WITH locked AS (
    SELECT key, epoch, status, phase, retry_count, channel, destination, error FROM states
    WHERE key = ANY(@letters.key) ORDER BY key FOR NO KEY UPDATE
), allowed AS MATERIALIZED (
    SELECT letters.*, s.channel, s.destination, coalesce(letters.error, s.error) AS cause,
           (s.status = {SENT}) IS TRUE AS is_step
    FROM @letters LEFT JOIN locked s USING (key, epoch)
    WHERE letters.key IS NULL OR s.phase = {READY}
      AND (letters.reason = '{DeadReason.ROUTING_ERROR}' OR s.retry_count <= letters.retry_count)
), failed AS (
    UPDATE states s SET {sql.end_as(f"CASE WHEN is_step THEN {SENT} ELSE {FAILED} END")}, error = allowed.cause
    FROM allowed WHERE s.key = allowed.key
    RETURNING s.*
), called_back AS ({sql.add_callbacks("failed")}
), {sql.wipe("SELECT key FROM allowed WHERE is_step")}, added AS (
    INSERT INTO dead_letters (
        id, key, reason, lane, channel, destination, error, retry_count, headers, body, properties, message_id, client
    )
    SELECT a.id, key, reason, lane, channel, destination, cause, retry_count, headers, body, properties,
           coalesce(n.id, message_id), n.client
    FROM allowed a LEFT JOIN LATERAL (SELECT id, client FROM notifications WHERE key = a.key LIMIT 1) n ON true
    WHERE NOT is_step ON CONFLICT DO NOTHING
    RETURNING id, key, reason, message_id, client
), noted AS (
    INSERT INTO events (key, kind, detail)
    SELECT key, 'dead', jsonb_strip_nulls(jsonb_build_object('reason', reason, 'messageId', message_id)) FROM added
)
SELECT id::text, coalesce(client, '') FROM added
""",
    letters=_DeadLetterRow,
)


class Retries:
    def __init__(self, database: Database) -> None:
        self._database = database
        size = database.batch_size
        #: None if the row never expires, or is gone.
        self.deadline = Batcher(self._deadlines, size).submit
        #: True if the outbox has taken the retry over, so that the message is no longer needed.
        self.step = Batcher(self._step, size, lambda step: step.key or id(step)).submit
        #: Its client, or "" if it has no row. None if its row has moved on, so that the message was stale.
        self.dead_letter = Batcher(
            self._dead_letter,
            size,
            lambda letter: letter.key or letter.id,
            lambda letter: len(letter.body or b""),
        ).submit

    async def _deadlines(self, keys: list[str]) -> list[Deadline | None]:
        found = {key: Deadline(*rest) for key, *rest in await self._database.fetch(_DEADLINES, keys)}
        return list(map(found.get, keys))

    async def _step(self, steps: list[Step]) -> list[bool]:
        in_outbox = {row[0] for row in await self._database.fetch(*_STEP(steps=steps))}
        return [step.key in in_outbox for step in steps]

    async def _dead_letter(self, letters: list[DeadLetter]) -> list[str | None]:
        fields = attrgetter(*_DeadLetterRow._fields)
        rows = [
            _DeadLetterRow(*fields(letter))._replace(headers=json.dumps(letter.headers)) for letter in letters
        ]
        added = dict(await self._database.fetch(*_DEAD_LETTER(letters=rows)))
        return [added.get(letter.id) for letter in letters]
