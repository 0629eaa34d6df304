"""Turns the next page of a broadcast's audience into notifications. The rows and the cursor are one commit."""

from shared.db.database import LONG_TIMEOUT, Store
from shared.db.statement import Statement
from shared.lifecycle import sql
from shared.lifecycle.sql import PARKED, QUEUED, READY, SCHEDULED
from shared.lifecycle.states import UNFINISHED, Status
from shared.model.broadcast import BroadcastState, paused_name
from shared.model.keys import Key, broadcast_keys
from shared.model.notification import FORMAT
from shared.model.recipient import INBOX

#: Expansion stays this many notifications ahead of delivery: about a second's work. Only the latest so many are
#: looked at, so that those which wait for one channel or address hold up no others, unless nearly all do.
#: Those held by quiet hours never count.
AHEAD = 3000
#: If nobody has worked on a broadcast for this long, a worker takes it over.
_TAKE_OVER_AFTER = 1.0

#: For the broadcast `b`: the recipients after its cursor that it names or that were members when it started.
#: `{0}` limits what each topic gives.
AUDIENCE = """
    SELECT recipient FROM unnest(b.topics) AS t (name), LATERAL (
        SELECT recipient FROM topic_members
        WHERE client = b.client AND topic = t.name AND recipient > b.last_recipient
          AND added_at <= b.starts_at AND removed_at > b.starts_at AND recipient NOT IN (SELECT unnest(b.excluded))
        ORDER BY recipient {0}
    ) members
    UNION SELECT name FROM unnest(b.named) AS n (name) WHERE name > b.last_recipient"""


def _key_number(number: str) -> str:
    return f"(left(b.key::text, -8) || lpad(to_hex({number}), 8, '0'))::uuid"


_EXPAND = Statement(
    f"""
WITH b AS MATERIALIZED (
    SELECT * FROM broadcasts
    WHERE key = @key AND state = '{BroadcastState.RUNNING}' AND NOT is_expanded AND starts_at <= now()
    FOR NO KEY UPDATE SKIP LOCKED
), ahead AS MATERIALIZED (
    SELECT count(*) + @size <= {AHEAD} AS has_room FROM states
    WHERE status = {QUEUED} AND ({sql.IS_QUIET}) IS NOT TRUE
      AND key > (SELECT {_key_number(f"greatest(0, expanded - {AHEAD})")} FROM b) AND key <= @last
), page AS MATERIALIZED (
    SELECT next.recipient FROM b, LATERAL ({AUDIENCE.format("LIMIT @size")} ORDER BY 1 LIMIT @size) next
    WHERE (SELECT has_room FROM ahead)
), people AS MATERIALIZED (
    SELECT {_key_number("b.expanded + row_number() OVER (ORDER BY recipient)")} AS key,
           recipient, r.key || ' ' || b.digest_series AS series,
           coalesce(contacts, '[]') AS contacts, coalesce(hashes, '{{}}') AS hashes
    FROM b, page, LATERAL (
        SELECT key, body FROM recipients
        WHERE (client, id) = (b.client, recipient) AND created_at <= b.starts_at LIMIT 1
    ) r, LATERAL (
        SELECT json_strip_nulls(json_agg(json_build_object('type', type, 'value', value, 'name', name))) AS contacts,
               array_agg(hash) AS hashes
        FROM (
            SELECT * FROM json_to_recordset(r.body::json -> 'contacts')
                AS c (type text, value text, name text, hash uuid)
            WHERE coalesce(type = ANY(b.channels), true)
            UNION ALL SELECT '{INBOX}', recipient, NULL, md5('{INBOX}:' || recipient)::uuid
            WHERE '{INBOX}' = ANY(b.channels)
        ) c
    ) c
), stored AS (
    INSERT INTO notifications (
        key, client, id, correlation_id, lane, traceparent, category, callback_url, address_hashes, recipient,
        format, body
    )
    SELECT p.key, client, p.key::text, correlation_id, lane, traceparent, category, callback_url, hashes, recipient,
           {FORMAT},
           concat('{{"id":"', p.key, '","to":', to_json(recipient), ',"contacts":', contacts, ',', row_body, '}}')
    FROM people p, b
), started AS (
    INSERT INTO states (key, status, phase, flow, try_number, retry_count, claims, due_at, expires_at, calls_back)
    SELECT p.key, CASE WHEN series IS NULL THEN {QUEUED} ELSE {SCHEDULED} END,
           CASE WHEN series IS NULL THEN {READY} ELSE {PARKED} END, flow, 0, 0, 0,
           CASE WHEN series IS NULL THEN now() END, expires_at, callback_url IS NOT NULL
    FROM people p, b
), items AS (
    INSERT INTO digest_items (key, series, joins_at, due_at)
    SELECT key, series, now(), now() FROM people WHERE series IS NOT NULL
), indexed AS (
    INSERT INTO address_index (address_hash, client, key) SELECT unnest(hashes), client, p.key FROM people p, b
), counted AS MATERIALIZED (
    SELECT *, has_room AND seen < @size AS is_last FROM ahead,
        (SELECT count(*) AS seen, max(recipient) AS reached FROM page) page,
        (SELECT count(*) AS made FROM people) people
)
UPDATE broadcasts SET
    last_recipient = coalesce(reached, b.last_recipient), expanded = b.expanded + made, is_expanded = is_last,
    total = CASE WHEN is_last THEN b.expanded + made ELSE broadcasts.total END,
    due_at = CASE WHEN NOT is_last THEN {sql.after(str(_TAKE_OVER_AFTER))} END
FROM b, counted WHERE broadcasts.key = b.key
RETURNING seen
""",
    key=Key,
    last=Key,
    size=int,
)

_RELEASE = f"""
UPDATE states SET due_at = now() WHERE key = ANY(ARRAY(
    SELECT key FROM states WHERE phase = {PARKED} AND waits_for = $1 AND due_at > now() FOR NO KEY UPDATE SKIP LOCKED
))
"""

_STOPPABLE = """
SELECT key::text FROM states WHERE status = $1 AND key > $2::uuid AND key <= $3::uuid ORDER BY key LIMIT $4
"""
#: A failed one is stopped too, so that no replay sends it.
STOPPABLE = (*UNFINISHED, Status.FAILED)

_PAGE = "key > $1::uuid AND key <= $2::uuid ORDER BY key LIMIT $3"
_REVOCABLE = f"""
SELECT key::text FROM (
    (SELECT key FROM states WHERE {sql.ESCALATING} AND {_PAGE}) UNION (SELECT key FROM inbox_items WHERE {_PAGE})
) found WHERE {_PAGE}
"""


class Expansion(Store):
    async def expand(self, key: str, size: int) -> int:
        """How many of its audience it has got through. 0 if it is far enough ahead, or is not running."""
        rows = await self._database.fetch(*_EXPAND(key=key, last=broadcast_keys(key)[1], size=size))
        return int(rows[0][0]) if rows else 0

    async def release(self, key: str) -> None:
        """Makes due what was parked while it was paused."""
        await self._database.fetch(_RELEASE, paused_name(key), timeout=LONG_TIMEOUT)

    async def keys_with(self, status: Status, after: str) -> list[str]:
        """A page of a broadcast's notifications."""
        rows = await self._database.fetch(
            _STOPPABLE, status, after, broadcast_keys(after)[1], self._database.batch_size
        )
        return [key for (key,) in rows]

    async def revocable_keys(self, after: str) -> list[str]:
        """A page of those that have been sent, but have a step left or an inbox item."""
        rows = await self._database.fetch(
            _REVOCABLE, after, broadcast_keys(after)[1], self._database.batch_size
        )
        return [key for (key,) in rows]
