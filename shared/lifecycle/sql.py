"""What the statements of this package share. In each, `s` is the row of `states` that changes.

A statement that changes several rows locks them in key order first, so that no two can deadlock.
"""

from shared.lifecycle.states import Phase, Status
from shared.model.recipient import EVERY_CATEGORY

_literal = "'{}'".format

SCHEDULED, QUEUED, RETRYING = map(_literal, (Status.SCHEDULED, Status.QUEUED, Status.RETRYING))
SENT, FAILED, SUPPRESSED = map(_literal, (Status.SENT, Status.FAILED, Status.SUPPRESSED))
EXPIRED, CANCELLED = map(_literal, (Status.EXPIRED, Status.CANCELLED))
READY, CLAIMED, PARKED, DONE = map(_literal, (Phase.READY, Phase.CLAIMED, Phase.PARKED, Phase.DONE))

UNCLAIMED = f"phase <> {DONE} AND phase <> {CLAIMED}"
#: The rows of the index `states_escalating`.
ESCALATING = f"status = {SENT} AND phase <> {DONE}"
#: With a recipient's key after it, what their rows wait for. It sorts after every wait that is a backlog.
QUIET_HOURS = "~quiet-hours "
IS_QUIET = f"waits_for > '{QUIET_HOURS}'"

#: For the notification `n`. The statements that claim include it, so that the check costs no round trip.
#: Each hash comes alone, and again with a slash and its entry's category.
SUPPRESSED_HASHES = f"""ARRAY(
    SELECT unnest(ARRAY[hash, hash || '/' || category]) FROM suppressions, replace(address_hash::text, '-', '') AS hash
    WHERE address_hash = ANY(n.address_hashes) AND client || '' = n.client
      AND category IN ('', '{EVERY_CATEGORY}', n.category) AND (category = '' OR NOT EXISTS (
          SELECT FROM categories c WHERE (c.client, c.name) = (n.client, n.category) AND c.body::jsonb ? 'required'
      ))
)"""


def after(seconds: str) -> str:
    return f"now() + ({seconds}) * interval '1 second'"


def move_to(phase: str, status: str = "s.status") -> str:
    """The assignments of every transition. The new version makes older claims and confirms change nothing."""
    return f"""
        status = {status}, phase = {phase}, version = s.version + 1, previous_state = s.status || '/' || s.phase"""


def end_as(status: str) -> str:
    return f"{move_to(DONE, status)}, due_at = NULL, retry_at = NULL, waits_for = NULL, updated_at = now()"


def add_callbacks(
    changed: str, old_status: str = "split_part(previous_state, '/', 1)", detail: str = ""
) -> str:
    """For every statement that can give a final status. `changed` has the rows of `states` as it left them."""
    return f"""
    INSERT INTO callbacks (key, event, detail, client)
    SELECT key, 'notification.' || status, jsonb_build_object('status', status{detail}), split_part(flow, ' ', 1)
    FROM {changed} WHERE calls_back AND (phase = {DONE} OR status = {SENT}) AND status <> {old_status}"""


def wipe(ended: str) -> str:
    """Common table expressions that delete sensitive content. `ended` is a query for keys."""
    return f"""
wiped AS (DELETE FROM sensitive_contents WHERE key = ANY(ARRAY({ended})) RETURNING key
), wiped_files AS (DELETE FROM attachments WHERE key = ANY(ARRAY(TABLE wiped)))"""


def add_dead_letters(failed: str) -> str:
    """`failed` has rows of `states` and a `dead_reason`. A dead letter's id is the time, then the key's random part."""
    return f"""
    INSERT INTO dead_letters (id, key, reason, channel, destination, error, retry_count, lane, client, message_id)
    SELECT (lpad(to_hex(floor(date_part('epoch', now()) * 1000)::bigint), 12, '0') || right(key::text, 23))::uuid,
           key, dead_reason, channel, destination, error, try_number, n.*
    FROM {failed} f, LATERAL (SELECT lane, client, id FROM notifications WHERE key = f.key LIMIT 1) n
    WHERE dead_reason IS NOT NULL"""
