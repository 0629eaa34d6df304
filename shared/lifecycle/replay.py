"""Brings failed notifications back: at an operator's request, or because the refusal that ended them is in doubt."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from shared.db.database import LONG_TIMEOUT, Store
from shared.db.statement import Statement
from shared.lifecycle import sql
from shared.lifecycle.sql import CLAIMED, DONE, FAILED, QUEUED, READY, RETRYING, SENT, SUPPRESSED
from shared.model.keys import Key
from shared.model.outcome import Result
from shared.model.suppression import SuppressionReason

_DEAD_CONTACT = f"'{SuppressionReason.DEAD_CONTACT}'"
#: The new epoch makes every older queue message stale, and every earlier failure count no more.
_START_OVER = """
        epoch = epoch + 1, retry_count = 0, quick_retries = 0, held_seconds = 0, due_at = now(), updated_at = now()"""


class _Lift(NamedTuple):
    letter: Key
    entry: Key


# One commit, so that a dead letter is never gone while its notification has no outbox entry, and no worker meets a
# suppression that is about to be lifted.
_REPLAY = Statement(
    f"""
WITH locked AS MATERIALIZED (
    SELECT key, status = {FAILED} AND NOT cancel_requested AND coalesce(expires_at > now(), true) AS may_go
    FROM states WHERE key = ANY(ARRAY(SELECT key FROM dead_letters WHERE id = ANY(@letters)))
    ORDER BY key FOR NO KEY UPDATE
), taken AS (
    DELETE FROM dead_letters WHERE id = ANY(@letters) AND (key IN (SELECT key FROM locked WHERE may_go)) IS TRUE
    RETURNING id, key, message_id
), queued AS (
    UPDATE states s SET {sql.move_to(READY, QUEUED)}, {_START_OVER},
        try_number = 0, crashes = 0, channel = NULL, destination = NULL, error = NULL
    WHERE key = ANY(ARRAY(SELECT key FROM taken))
), rowless AS (
    UPDATE dead_letters SET replaying = true, due_at = now() WHERE id = ANY(@letters) AND key IS NULL AND NOT replaying
    RETURNING id, key, message_id
), replayed AS (
    SELECT * FROM taken UNION ALL SELECT * FROM rowless
), lifted AS (
    DELETE FROM suppressions WHERE id = ANY(ARRAY(
        SELECT id FROM suppressions WHERE reason = {_DEAD_CONTACT} AND id = ANY(ARRAY(
            SELECT entry FROM @lifts WHERE (letter IN (SELECT id FROM replayed)) IS TRUE
        ))
        ORDER BY address_hash, client, category FOR UPDATE
    ))
    RETURNING id
), noted AS (
    INSERT INTO events (key, kind, detail)
    SELECT key, 'replayed', jsonb_strip_nulls(jsonb_build_object('messageId', message_id)) FROM replayed
)
SELECT ARRAY(SELECT id::text FROM replayed), ARRAY(SELECT id::text FROM lifted)
""",
    letters=list[Key],
    lifts=_Lift,
)

# It waits for the claim that met the refusal, whose commit adds the suppression. What that suppression has ended
# since is retried too, which a digest's item or the excess over a limit, having no attempt, is not.
# `attempts` is read from the snapshot, so a claim that was open in it counts as open.
# A retried row is one try ahead of its queue message, so it gets the first retry delay.
_REVERT_REFUSALS = f"""
WITH due AS (
    SELECT ctid, * FROM refusals WHERE due_at <= now() ORDER BY due_at LIMIT $1 FOR UPDATE SKIP LOCKED
), suppressed_since AS (
    SELECT i.key, due.address_hash, i.client FROM due, LATERAL (
        SELECT key, client FROM address_index
        WHERE address_hash = due.address_hash AND client = (SELECT client FROM notifications WHERE key = due.key)
    ) i, LATERAL (SELECT FROM states WHERE key = i.key AND status = {SUPPRESSED} AND updated_at > due.at LIMIT 1) s
    WHERE NOT EXISTS (
        SELECT FROM suppressions WHERE address_hash = due.address_hash AND client = i.client
          AND reason <> {_DEAD_CONTACT}
    ) AND EXISTS (SELECT FROM attempts WHERE key = i.key AND outcome = '{Result.SUPPRESSED}' OFFSET 0)
), locked AS MATERIALIZED (
    SELECT key, phase, status, epoch, cancel_requested FROM states
    WHERE key = ANY(ARRAY(SELECT key FROM due UNION SELECT key FROM suppressed_since)) ORDER BY key FOR NO KEY UPDATE
), judged AS MATERIALIZED (
    SELECT due.*, {CLAIMED} IN (phase, (SELECT phase FROM states WHERE key = due.key)) AS is_open, EXISTS (
        SELECT FROM attempts a
        WHERE (a.key, a.claim, a.contact) = (due.key, due.claim, due.contact) AND outcome = '{Result.PERMANENT}'
    ) AS was_permanent, EXISTS (
        SELECT FROM attempts a WHERE (a.key, a.claim, a.epoch) = (due.key, due.claim, l.epoch)
    ) AS still_counts
    FROM due LEFT JOIN locked l USING (key)
), undone AS (
    SELECT *, (SELECT client FROM notifications WHERE key = judged.key) AS client
    FROM judged WHERE was_permanent AND NOT is_open
), handled AS (
    UPDATE refusals r SET due_at = CASE WHEN is_open THEN {sql.after("0.5")} END FROM judged WHERE r.ctid = judged.ctid
), lifted AS (
    DELETE FROM suppressions s USING undone u
    WHERE (s.address_hash, s.client, s.category, s.reason) = (u.address_hash, u.client, '', {_DEAD_CONTACT})
    RETURNING s.address_hash, s.client
), retried AS (
    UPDATE states s SET {sql.move_to(READY, RETRYING)}, {_START_OVER},
        try_number = 1, retry_at = NULL, waits_for = NULL, held_since = NULL, contacts_reached = false
    WHERE key = ANY(ARRAY(
        SELECT key FROM locked WHERE phase <> {CLAIMED} AND status <> {SENT} AND NOT cancel_requested
          AND (phase <> {DONE} OR status IN ({FAILED}, {SUPPRESSED}))
          AND key IN (
              SELECT key FROM undone WHERE still_counts
              UNION SELECT key FROM suppressed_since JOIN lifted USING (address_hash, client)
          )
          AND NOT EXISTS (SELECT FROM events WHERE key = locked.key AND kind IN ('discarded', 'erased'))
    ))
    RETURNING key
), unlisted AS (
    DELETE FROM dead_letters WHERE key = ANY(ARRAY(SELECT key FROM retried))
), noted AS (
    INSERT INTO events (key, kind, detail)
    SELECT key, 'refusal-doubted', jsonb_build_object('contact', contact) FROM undone
)
SELECT 1 FROM due
"""


class Replays(Store):
    async def replay(self, lifts: Mapping[str, Collection[str]]) -> tuple[list[str], list[str]]:
        """Takes, by dead letter, the suppressions to lift with it. Returns the ids of those replayed and lifted."""
        pairs = [(letter, entry) for letter, entries in lifts.items() for entry in entries]
        statement = _REPLAY(letters=list(lifts), lifts=pairs)
        [(replayed, lifted)] = await self._database.fetch(*statement, timeout=LONG_TIMEOUT)
        return replayed, lifted

    async def revert_refusals(self, limit: int) -> int:
        """Lifts the suppressions that doubted refusals caused, and retries their notifications."""
        return len(await self._database.fetch(_REVERT_REFUSALS, limit))
