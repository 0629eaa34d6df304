"""Records what the router does: a step up the retry ladder, or a death."""

import json
from typing import NamedTuple

from shared.model.work import DeadLetter
from shared.store.batcher import Batcher, columns
from shared.store.database import Database

# Only the first copy to take a step is audited; a message without a row always is.
_STEP = """
WITH step AS (
    SELECT * FROM unnest($1::uuid[], $2::int[], $3::int[], $4::text[], $5::float8[], $6::text[])
    AS s (key, epoch, retry_count, queue, delay, message_id)
), locked AS (
    SELECT key, epoch, phase, retry_count FROM states WHERE key = ANY($1) ORDER BY key FOR NO KEY UPDATE
), first AS MATERIALIZED (
    SELECT step.* FROM step JOIN locked l USING (key, epoch)
    WHERE l.phase <> 'done' AND l.retry_count < step.retry_count
), noted AS (
    UPDATE states s SET retry_count = first.retry_count, retry_at = now() + delay * interval '1 second'
    FROM first WHERE s.key = first.key
)
INSERT INTO events (key, kind, detail)
SELECT key, 'routed', jsonb_build_object(
    'queue', queue, 'retryCount', retry_count, 'delaySeconds', delay, 'messageId', message_id
)
FROM (SELECT * FROM first UNION ALL SELECT * FROM step WHERE key IS NULL) AS audited
"""

# Dying is one conditional commit: the status, the letter and its mark for `dlq`.
_BURY = """
WITH letter AS (
    SELECT * FROM unnest(
        $1::uuid[], $2::uuid[], $3::int[], $4::text[], $5::text[], $6::text[], $7::int[], $8::jsonb[],
        $9::text[], $10::bytea[], $11::bytea[]
    ) AS l (key, id, epoch, reason, lane, error, retry_count, headers, message_id, body, properties)
), locked AS (
    SELECT key, epoch, phase, retry_count, channel, error FROM states
    WHERE key = ANY($1) ORDER BY key FOR NO KEY UPDATE
), dying AS MATERIALIZED (
    SELECT letter.*, s.channel, coalesce(letter.error, s.error) AS cause
    FROM letter LEFT JOIN locked s USING (key, epoch)
    WHERE letter.key IS NULL
       OR s.phase = 'ready' AND (letter.reason = 'routing-error' OR s.retry_count <= letter.retry_count)
), failed AS (
    UPDATE states s SET
        status = 'failed', phase = 'done', version = version + 1, error = dying.cause,
        due_at = NULL, retry_at = NULL, waits_for = NULL, updated_at = now()
    FROM dying WHERE s.key = dying.key
), buried AS (
    INSERT INTO dead_letters (
        id, key, reason, lane, channel, error, retry_count, headers, message_id, body, properties
    )
    SELECT id, key, reason, lane, channel, cause, retry_count, headers, message_id, body, properties FROM dying
    ON CONFLICT DO NOTHING
    RETURNING id, key, reason, message_id
), noted AS (
    INSERT INTO events (key, kind, detail)
    SELECT key, 'dead', jsonb_strip_nulls(jsonb_build_object('reason', reason, 'messageId', message_id))
    FROM buried
)
SELECT id::text FROM buried
"""


class Step(NamedTuple):
    key: str | None
    epoch: int
    retry_count: int  # the count after the step
    queue: str
    delay: float
    message_id: str | None


class Routes:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.step = Batcher(self._step, database.batch_size, lambda step: step.key or id(step)).submit
        #: False if the letter's row has moved on, so that the message was only a spare copy.
        self.bury = Batcher(
            self._bury,
            database.batch_size,
            identity=lambda letter: letter.key or letter.id,
            weight=lambda letter: len(letter.body or b""),
        ).submit

    async def _step(self, steps: list[Step]) -> list[None]:
        await self._database.fetch(_STEP, *columns(steps, len(Step._fields)))
        return [None] * len(steps)

    async def _bury(self, letters: list[DeadLetter]) -> list[bool]:
        rows = [
            (
                letter.key,
                letter.id,
                letter.epoch,
                letter.reason,
                letter.lane,
                letter.error,
                letter.retry_count,
                json.dumps(letter.headers),
                letter.message_id,
                letter.body,
                letter.properties,
            )
            for letter in letters
        ]
        buried = {row[0] for row in await self._database.fetch(_BURY, *columns(rows, 11))}
        return [letter.id in buried for letter in letters]
