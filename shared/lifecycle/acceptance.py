"""Stores new notifications, each together with its outbox mark."""

from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from shared.db.batcher import Batcher, columns
from shared.db.database import Database
from shared.features.suppressions.store import SUPPRESSED_HASHES
from shared.lifecycle.records import Phase
from shared.lifecycle.states import Status
from shared.model.notification import FORMAT

# Sorted, so that the arrays [a, b] and [b, a] cannot deadlock. The database's clock says what is due or expired,
# since the clock of a gateway may be wrong.
_INSERT = f"""
WITH offered AS (
    SELECT *,
           CASE WHEN expires_at <= now() THEN 'expired' WHEN send_at > now() THEN 'scheduled' ELSE if_due END AS status,
           CASE WHEN expires_at <= now() THEN 'done' WHEN send_at > now() THEN 'parked' ELSE phase_if_due END AS phase
    FROM unnest(
        $1::uuid[], $2::text[], $3::text[], $4::bytea[], $5::text[], $6::text[], $7::int[], $8::float8[],
        $9::text[], $10::text[], $11::int[], $12::text[], $13::text[], $14::text[], $15::text[],
        $16::timestamptz[], $17::timestamptz[]
    ) AS o (
        key, client, id, body, if_due, phase_if_due, priority, due_in, address_hashes, lane, try_number, correlation_id,
        traceparent, category, callback_url, send_at, expires_at
    )
), stored AS (
    INSERT INTO notifications (
        key, client, id, correlation_id, lane, traceparent, category, callback_url, address_hashes, body, format
    )
    SELECT key, client, id, correlation_id, lane, traceparent, category, callback_url,
           string_to_array(address_hashes, ',')::uuid[], convert_from(body, 'UTF8'), {FORMAT}
    FROM offered ORDER BY id COLLATE "C", client COLLATE "C"
    ON CONFLICT (id, client) DO NOTHING
    RETURNING key, client, address_hashes
), marked AS (
    INSERT INTO states (
        key, status, phase, priority, try_number, retry_count, claims, due_at, expires_at, calls_back
    )
    SELECT key, status, phase, priority, try_number, try_number, (phase = 'claimed')::int,
           CASE phase WHEN 'done' THEN NULL WHEN 'parked' THEN send_at ELSE now() + due_in * interval '1 second' END,
           expires_at, callback_url IS NOT NULL
    FROM offered WHERE (key IN (SELECT key FROM stored)) IS TRUE
), indexed AS (
    INSERT INTO address_index (address_hash, client, key) SELECT unnest(address_hashes), client, key FROM stored
), attached AS (
    INSERT INTO attachments (key, position, content)
    SELECT * FROM unnest($18::uuid[], $19::int[], $20::bytea[]) AS a (key, position, content)
    WHERE (key IN (SELECT key FROM stored)) IS TRUE
)
SELECT key::text, NULL, NULL, NULL, NULL FROM offered WHERE key NOT IN (SELECT key FROM stored)
UNION ALL
SELECT key::text, status, phase, date_part('epoch', expires_at - now()), CASE WHEN phase = 'claimed' THEN (
    SELECT {SUPPRESSED_HASHES}
    FROM (SELECT client, category, string_to_array(address_hashes, ',')::uuid[] AS address_hashes) n
) END
FROM offered WHERE phase <> 'ready' AND (key IN (SELECT key FROM stored)) IS TRUE
"""

_FIND = """
SELECT wanted.id, wanted.client, found.*
FROM unnest($1::text[], $2::text[]) AS wanted (id, client), LATERAL (
    SELECT n.body, n.format, s.status, s.error FROM notifications n JOIN states s USING (key)
    WHERE n.id = wanted.id AND n.client = wanted.client LIMIT 1
) found
"""


class NewRow(NamedTuple):
    key: str
    client: str
    id: str
    body: bytes
    status: Status
    phase: Phase
    priority: int
    due_in: float | None
    address_hashes: str  # of its addresses, distinct, with commas between
    lane: str
    try_number: int = 0
    correlation_id: str | None = None
    traceparent: str | None = None
    category: str | None = None
    callback_url: str | None = None
    send_at: datetime | None = None
    expires_at: datetime | None = None
    attachments: Sequence[bytes] = ()


class Inserted(NamedTuple):
    status: Status
    phase: Phase
    #: These two are set for a claimed row.
    expires_in: float | None = None
    suppressed: Sequence[str] = ()


_QUEUED = Inserted(Status.QUEUED, Phase.READY)


class Existing(NamedTuple):
    body: str
    format: int
    status: Status
    error: str | None


class Acceptance:
    def __init__(self, database: Database) -> None:
        self._database = database
        #: None if its client has already used its id.
        self.insert = Batcher(self._insert, database.batch_size, weight=_weight).submit
        self.find = Batcher(self._find, database.batch_size, identity=attrgetter("id", "client")).submit

    async def _insert(self, rows: list[NewRow]) -> list[Inserted | None]:
        files = [
            (row.key, *numbered) for row in rows if row.attachments for numbered in enumerate(row.attachments)
        ]
        arrays = columns(rows, len(NewRow._fields))[:-1]
        noteworthy = {
            key: Inserted(Status(status), Phase(phase), expires_in, suppressed or ()) if status else None
            for key, status, phase, expires_in, suppressed in await self._database.fetch(
                _INSERT, *arrays, *columns(files, 3)
            )
        }
        return [noteworthy.get(row.key, _QUEUED) for row in rows]

    async def _find(self, rows: list[NewRow]) -> list[Existing | None]:
        wanted = [(row.id, row.client) for row in rows]
        found = {
            (id_, client): Existing(body, format_, Status(status), error)
            for id_, client, body, format_, status, error in await self._database.fetch(
                _FIND, *columns(wanted, 2)
            )
        }
        return [found.get(identity) for identity in wanted]


def _weight(row: NewRow) -> int:
    return len(row.body) + sum(map(len, row.attachments))
