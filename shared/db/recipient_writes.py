"""The part of a statement that writes recipients. A notification that brings its recipient commits both at once."""

from typing import NamedTuple

from shared.model.recipient import Recipient

_SCHEDULE = "({0}::json ->> 'timeZone', {0}::json ->> 'quietHours')"


class RecipientRow(NamedTuple):
    client: str
    id: str
    key: str
    version: int
    address_hashes: str  # with commas between
    body: bytes

    @classmethod
    def of(cls, client: str, recipient: Recipient) -> RecipientRow:
        hashes = ",".join([contact.hash for contact in recipient.contacts])
        return cls(client, recipient.id, recipient.key, recipient.version, hashes, recipient.to_json())


def write_recipients(rows: str) -> str:
    """Common table expressions. `written` has the client and id of each that was based on the stored version."""
    return f"""
changed AS MATERIALIZED (
    SELECT client, id, key, version, string_to_array(address_hashes, ',')::uuid[] AS address_hashes,
           convert_from(body, 'UTF8') AS body
    FROM {rows} ORDER BY client COLLATE "C", id COLLATE "C"
), created AS (
    INSERT INTO recipients (client, id, key, version, address_hashes, body)
    SELECT * FROM changed WHERE version = 1 ON CONFLICT DO NOTHING RETURNING client, id
), locked AS MATERIALIZED (
    SELECT changed.*, old_body FROM changed, LATERAL (
        SELECT body AS old_body FROM recipients r WHERE (r.client, r.id) = (changed.client, changed.id)
          AND (r.key, r.version) = (changed.key, changed.version - 1) FOR NO KEY UPDATE
    ) r WHERE version > 1
), updated AS (
    UPDATE recipients r SET version = l.version, address_hashes = l.address_hashes, body = l.body, updated_at = now()
    FROM locked l WHERE (r.client, r.id) = (l.client, l.id) RETURNING r.client, r.id
), rescheduled AS (
    INSERT INTO schedule_changes (recipient_key) SELECT key FROM locked
    WHERE {_SCHEDULE.format("body")} IS DISTINCT FROM {_SCHEDULE.format("old_body")}
    ON CONFLICT (recipient_key) DO UPDATE SET due_at = now(), passes = 0
), written AS (TABLE created UNION ALL TABLE updated)"""
