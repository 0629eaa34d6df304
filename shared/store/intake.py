"""Stores new notifications, each together with its outbox mark."""

import hashlib
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from shared.model.status import Status
from shared.model.work import Phase
from shared.store.batcher import Batcher, columns
from shared.store.database import Database

# Sorted, so that the arrays [a, b] and [b, a] cannot deadlock.
_INSERT = """
WITH offered AS (
    SELECT * FROM unnest(
        $1::uuid[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::bytea[],
        $8::text[], $9::text[], $10::int[], $11::int[], $12::float8[]
    ) AS o (key, client, id, correlation_id, lane, traceparent, body, status, phase, priority, try_number, due_in)
), stored AS (
    INSERT INTO notifications (key, client, id, correlation_id, lane, traceparent, body)
    SELECT key, client, id, correlation_id, lane, traceparent, convert_from(body, 'UTF8')
    FROM offered ORDER BY id COLLATE "C", client COLLATE "C"
    ON CONFLICT (id, client) DO NOTHING
    RETURNING key
), marked AS (
    INSERT INTO states (key, status, phase, priority, try_number, retry_count, claims, due_at)
    SELECT key, status, phase, priority, try_number, try_number, (phase = 'claimed')::int,
           now() + due_in * interval '1 second'
    FROM offered WHERE (key IN (SELECT key FROM stored)) IS TRUE
), indexed AS (
    INSERT INTO recipients (digest, key)
    SELECT digest, key FROM unnest($13::bytea[], $14::uuid[]) AS r (digest, key)
    WHERE (key IN (SELECT key FROM stored)) IS TRUE
)
SELECT key::text FROM offered WHERE key NOT IN (SELECT key FROM stored)
"""

_FIND = """
SELECT wanted.id, wanted.client, found.*
FROM unnest($1::text[], $2::text[]) AS wanted (id, client), LATERAL (
    SELECT n.body, s.status, s.error FROM notifications n JOIN states s USING (key)
    WHERE n.id = wanted.id AND n.client = wanted.client LIMIT 1
) found
"""


class NewRow(NamedTuple):
    key: str
    client: str
    id: str
    correlation_id: str | None
    lane: str
    traceparent: str | None
    body: bytes
    status: Status
    phase: Phase
    priority: int
    try_number: int
    due_in: float
    addresses: Sequence[str]


class Existing(NamedTuple):
    body: str
    status: Status
    error: str | None


def address_digest(address: str) -> bytes:
    """Addresses are indexed by digest: a URL can be too long for an index, and may hold a secret."""
    return hashlib.blake2b(address.lower().encode(), digest_size=16).digest()


class Intake:
    def __init__(self, database: Database) -> None:
        self._database = database
        #: True if the row was stored; False if its client has already used its id.
        self.insert = Batcher(self._insert, database.batch_size, weight=lambda row: len(row.body)).submit
        self.find = Batcher(self._find, database.batch_size, identity=attrgetter("id", "client")).submit

    async def _insert(self, rows: list[NewRow]) -> list[bool]:
        recipients = {(address_digest(address), row.key) for row in rows for address in row.addresses}
        taken = await self._database.fetch(_INSERT, *columns(rows, 13)[:-1], *columns(recipients, 2))
        refused = {row[0] for row in taken}
        return [row.key not in refused for row in rows]

    async def _find(self, rows: list[NewRow]) -> list[Existing | None]:
        wanted = [(row.id, row.client) for row in rows]
        found = {
            (id_, client): Existing(body, Status(status), error)
            for id_, client, body, status, error in await self._database.fetch(_FIND, *columns(wanted, 2))
        }
        return [found.get(identity) for identity in wanted]
