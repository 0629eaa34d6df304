"""Stores new notifications, each together with its outbox entry."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from operator import attrgetter
from typing import Annotated, NamedTuple

from shared.db.batcher import Batcher
from shared.db.database import Database
from shared.db.recipient_writes import RecipientRow, write_recipients
from shared.db.statement import NOT_SENT, Statement
from shared.lifecycle import sql
from shared.lifecycle.attachments import AttachmentRow, File, add_attachments, attachment_rows
from shared.lifecycle.flow import Flow
from shared.lifecycle.sql import CLAIMED, DONE, EXPIRED, PARKED, QUEUED, READY, SCHEDULED
from shared.lifecycle.states import Phase, Status
from shared.model.keys import Key
from shared.model.notification import FORMAT


class DigestItem(NamedTuple):
    key: Key
    series: str
    send_at: datetime | None
    #: The seconds after it has joined in which a worker need not look at its series.
    look_after: float


class NewRow(NamedTuple):
    key: Key
    client: str
    id: str
    body: bytes
    #: Stored already claimed, so that the outbox does not publish it in the middle of its inline send.
    is_inline: bool
    flow: Flow
    due_in: float
    address_hashes: str  # distinct, with commas between
    lane: str
    try_number: int = 0
    correlation_id: str | None = None
    traceparent: str | None = None
    category: str | None = None
    callback_url: str | None = None
    send_at: datetime | None = None
    expires_at: datetime | None = None
    recipient: str | None = None
    #: The whole of a sensitive notification, whose `body` has no content.
    sensitive_body: bytes | None = None
    files: Annotated[Sequence[File], NOT_SENT] = ()
    #: A change to its recipient, to be committed with it.
    changed: Annotated[RecipientRow | None, NOT_SENT] = None
    item: Annotated[DigestItem | None, NOT_SENT] = None


def store_rows(rows: str, is_item: str = "false") -> str:
    """Common table expressions, for a query of `NewRow`s. `is_item` says which of them wait for a digest.

    The rows are sorted, so that the arrays [a, b] and [b, a] cannot deadlock. The database's clock says what is due
    or expired, since the clock of a gateway may be wrong.
    """
    return f"""
offered AS (
    SELECT *, string_to_array(address_hashes, ',')::uuid[] AS hashes, CASE
        WHEN expires_at <= now() THEN {DONE} WHEN send_at > now() OR {is_item} THEN {PARKED}
        WHEN is_inline THEN {CLAIMED} ELSE {READY}
    END AS phase
    FROM {rows}
), stored AS (
    INSERT INTO notifications (
        key, client, id, correlation_id, lane, traceparent, category, callback_url, address_hashes, recipient,
        body, format
    )
    SELECT key, client, id, correlation_id, lane, traceparent, category, callback_url, hashes, recipient,
           convert_from(body, 'UTF8'), {FORMAT}
    FROM offered ORDER BY id COLLATE "C", client COLLATE "C"
    ON CONFLICT (id, client) DO NOTHING
    RETURNING key
), accepted AS MATERIALIZED (
    SELECT key, client, category, hashes AS address_hashes, phase, flow, try_number, expires_at,
           CASE phase WHEN {DONE} THEN {EXPIRED} WHEN {PARKED} THEN {SCHEDULED} ELSE {QUEUED} END AS status,
           CASE WHEN phase = {DONE} OR {is_item} THEN NULL WHEN phase = {PARKED} THEN send_at
                ELSE {sql.after("due_in")} END AS due_at,
           callback_url IS NOT NULL AS calls_back
    FROM offered WHERE (key IN (SELECT key FROM stored)) IS TRUE
), started AS (
    INSERT INTO states (
        key, status, phase, flow, try_number, retry_count, claims, due_at, expires_at, calls_back
    )
    SELECT key, status, phase, flow, try_number, try_number, (phase = {CLAIMED})::int, due_at, expires_at,
           calls_back
    FROM accepted
), indexed AS (
    INSERT INTO address_index (address_hash, client, key) SELECT unnest(address_hashes), client, key FROM accepted
)"""


_STORE_CONTENTS = f"""
set_apart AS (
    INSERT INTO sensitive_contents (key, expires_at, body)
    SELECT key, expires_at, convert_from(sensitive_body, 'UTF8') FROM offered
    WHERE sensitive_body IS NOT NULL AND (key IN (SELECT key FROM stored)) IS TRUE
), {add_attachments("stored")}, called_back AS ({sql.add_callbacks("accepted", "''")})"""

_ADD_ITEMS = f"""
joined AS (
    INSERT INTO digest_items (key, series, joins_at, due_at)
    SELECT key, series, joins_at, joins_at + look_after * interval '1 second'
    FROM @items, greatest(now(), send_at) AS joins_at
    WHERE (key IN (SELECT key FROM accepted WHERE phase = {PARKED})) IS TRUE
)"""

_ANSWERS = f"""
SELECT key::text, NULL, NULL, NULL, NULL FROM unnest(@new.key) AS key WHERE key NOT IN (SELECT key FROM stored)
UNION ALL
SELECT key::text, status, phase, date_part('epoch', expires_at - now()),
       CASE WHEN phase = {CLAIMED} THEN {sql.SUPPRESSED_HASHES} END
FROM accepted n WHERE phase <> {READY}
"""

# A repeat changes no recipient, and a change that has been overtaken stores no notification.
_UNREPEATED = """(
    SELECT people.* FROM @people JOIN @new ON (new.client, recipient) = (people.client, people.id)
    WHERE NOT EXISTS (SELECT FROM notifications WHERE (id, client) = (new.id, new.client) OFFSET 0)
) unrepeated"""


@cache
def _insert_statement(*, with_people: bool, with_items: bool) -> Statement:
    """A part that has no rows would still cost time in each call."""
    rows = "@new WHERE (client, recipient) IN (TABLE written)" if with_people else "@new"
    is_item = "(key IN (SELECT unnest(@items.key))) IS TRUE" if with_items else "false"
    parts = [store_rows(rows, is_item), _STORE_CONTENTS]
    inputs: dict[str, type] = {"new": NewRow, "attached": AttachmentRow}
    if with_people:
        parts, inputs["people"] = [write_recipients(_UNREPEATED), *parts], RecipientRow
    if with_items:
        parts, inputs["items"] = [*parts, _ADD_ITEMS], DigestItem
    return Statement(f"WITH {', '.join(parts)} {_ANSWERS}", **inputs)


_FIND = Statement(
    """
SELECT wanted.id, wanted.client, found.* FROM unnest(@ids, @clients) AS wanted (id, client), LATERAL (
    SELECT n.body, n.format, s.status, s.error FROM notifications n JOIN states s USING (key)
    WHERE n.id = wanted.id AND n.client = wanted.client LIMIT 1
) found
""",
    ids=list[str],
    clients=list[str],
)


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
        self._insert_alone = Batcher(self._insert, database.batch_size, weight=_weight).submit
        self._insert_with_recipient = Batcher(
            self._insert, database.batch_size, attrgetter("client", "recipient"), _weight
        ).submit
        self.find = Batcher(self._find, database.batch_size, identity=attrgetter("id", "client")).submit

    def insert(self, row: NewRow) -> asyncio.Future[Inserted | None]:
        """None if its client has already used its id, or if its recipient has changed since it was read."""
        return self._insert_with_recipient(row) if row.changed else self._insert_alone(row)

    async def _insert(self, rows: list[NewRow]) -> list[Inserted | None]:
        attached = attachment_rows((row.key, row.files) for row in rows if row.files)
        people, items = [row.changed for row in rows if row.changed], [row.item for row in rows if row.item]
        statement = _insert_statement(with_people=bool(people), with_items=bool(items))
        returned = await self._database.fetch(
            *statement(new=rows, attached=attached, people=people, items=items)
        )
        not_queued = {
            key: Inserted(Status(status), Phase(phase), expires_in, suppressed or ()) if status else None
            for key, status, phase, expires_in, suppressed in returned
        }
        return [not_queued.get(row.key, _QUEUED) for row in rows]

    async def _find(self, rows: list[NewRow]) -> list[Existing | None]:
        statement = _FIND(ids=[row.id for row in rows], clients=[row.client for row in rows])
        found = {
            (id_, client): Existing(body, format_, Status(status), error)
            for id_, client, body, format_, status, error in await self._database.fetch(*statement)
        }
        return [found.get((row.id, row.client)) for row in rows]


def _weight(row: NewRow) -> int:
    return len(row.sensitive_body or row.body) + sum(len(file.content) for file in row.files)
