"""Records what the router does: a step up the retry ladder, or a death."""

import json
from typing import NamedTuple

from shared.db.batcher import Batcher, columns
from shared.db.database import Database
from shared.lifecycle.outbox import PUBLISH_GRACE
from shared.lifecycle.records import DeadLetter

#: The gaps between the retries of a notification that is short of time. The last one repeats.
QUICK_RETRY_DELAYS = (5.0, 15.0, 60.0)

# Only the first copy to take a step is audited; a message without a row always is.
# The mark is for a retry that does not come back on time: one message that finds its work queue missing or
# full makes RabbitMQ hold up the retry queue for three minutes.
# A row that would expire before its retry waits in the outbox instead, for less long, and so from then on.
_STEP = f"""
WITH step AS (
    SELECT * FROM unnest($1::uuid[], $2::int[], $3::int[], $4::text[], $5::float8[], $6::text[])
    AS s (key, epoch, retry_count, queue, delay, message_id)
), locked AS (
    SELECT key, epoch, phase, retry_count, expires_at, quick_retries FROM states
    WHERE key = ANY($1) ORDER BY key FOR NO KEY UPDATE
), first AS MATERIALIZED (
    SELECT step.*, CASE
        WHEN l.phase = 'ready' AND (quick_retries > 0 OR expires_at < now() + delay * interval '1 second')
        THEN least(delay, ($7::float8[])[least(quick_retries + 1, cardinality($7))])
    END AS quick_delay
    FROM step JOIN locked l USING (key, epoch)
    WHERE l.phase <> 'done' AND l.retry_count < step.retry_count
), laddered AS (
    UPDATE states s SET
        retry_count = first.retry_count, retry_at = now() + delay * interval '1 second',
        due_at = CASE
            WHEN phase <> 'ready' OR try_number < first.retry_count THEN due_at
            ELSE now() + (delay + {PUBLISH_GRACE}) * interval '1 second'
        END
    FROM first WHERE s.key = first.key AND quick_delay IS NULL AND queue IS NOT NULL
), hastened AS (
    UPDATE states s SET
        retry_count = first.retry_count, phase = 'parked', version = version + 1, waits_for = NULL,
        quick_retries = least(quick_retries + 1, cardinality($7)),
        retry_at = now() + quick_delay * interval '1 second', due_at = now() + quick_delay * interval '1 second'
    FROM first WHERE s.key = first.key AND quick_delay IS NOT NULL
), noted AS (
    INSERT INTO events (key, kind, detail)
    SELECT key, 'routed', jsonb_strip_nulls(jsonb_build_object(
        'queue', CASE WHEN quick_delay IS NULL THEN queue END, 'retryCount', retry_count,
        'delaySeconds', coalesce(quick_delay, delay), 'messageId', message_id
    ))
    FROM (SELECT * FROM first UNION ALL SELECT *, NULL FROM step WHERE key IS NULL) AS audited
    WHERE queue IS NOT NULL OR quick_delay IS NOT NULL
)
SELECT key::text FROM first WHERE quick_delay IS NOT NULL
"""

# Dying is one conditional commit: the status, the letter and its mark for `dlq`.
_BURY = """
WITH letter AS (
    SELECT * FROM unnest(
        $1::uuid[], $2::uuid[], $3::int[], $4::text[], $5::text[], $6::text[], $7::int[], $8::jsonb[],
        $9::text[], $10::bytea[], $11::bytea[]
    ) AS l (key, id, epoch, reason, lane, error, retry_count, headers, message_id, body, properties)
), locked AS (
    SELECT key, epoch, phase, retry_count, channel, destination, error FROM states
    WHERE key = ANY($1) ORDER BY key FOR NO KEY UPDATE
), dying AS MATERIALIZED (
    SELECT letter.*, s.channel, s.destination, coalesce(letter.error, s.error) AS cause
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
        id, key, reason, lane, channel, destination, error, retry_count, headers, body, properties, message_id, client
    )
    SELECT d.id, key, reason, lane, channel, destination, cause, retry_count, headers, body, properties,
           coalesce(n.id, message_id), n.client
    FROM dying d LEFT JOIN LATERAL (SELECT id, client FROM notifications WHERE key = d.key LIMIT 1) n ON true
    ON CONFLICT DO NOTHING
    RETURNING id, key, reason, message_id, client
), noted AS (
    INSERT INTO events (key, kind, detail)
    SELECT key, 'dead', jsonb_strip_nulls(jsonb_build_object('reason', reason, 'messageId', message_id))
    FROM buried
)
SELECT id::text, coalesce(client, '') FROM buried
"""


class Step(NamedTuple):
    key: str | None
    epoch: int
    retry_count: int  # the count after the step
    queue: str | None  # None past the last retry queue
    delay: float | None
    message_id: str | None


class Retries:
    def __init__(self, database: Database) -> None:
        self._database = database
        #: True if the outbox has taken the retry over, so that the message is no longer needed.
        self.step = Batcher(self._step, database.batch_size, lambda step: step.key or id(step)).submit
        #: The letter's client, or "" if it has no row. None if its row has moved on: the message was a spare copy.
        self.bury = Batcher(
            self._bury,
            database.batch_size,
            identity=lambda letter: letter.key or letter.id,
            weight=lambda letter: len(letter.body or b""),
        ).submit

    async def _step(self, steps: list[Step]) -> list[bool]:
        rows = await self._database.fetch(_STEP, *columns(steps, len(Step._fields)), QUICK_RETRY_DELAYS)
        hastened = {row[0] for row in rows}
        return [step.key in hastened for step in steps]

    async def _bury(self, letters: list[DeadLetter]) -> list[str | None]:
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
        buried = dict(await self._database.fetch(_BURY, *columns(rows, 11)))
        return [buried.get(letter.id) for letter in letters]
