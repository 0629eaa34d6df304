"""Broadcasts' rows, and the counts of their notifications."""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from shared.db.database import LONG_TIMEOUT, Store
from shared.db.query import NOW, Query
from shared.db.schema import broadcasts
from shared.db.statement import Statement
from shared.lifecycle.attachments import AttachmentRow, File, add_attachments, attachment_rows
from shared.lifecycle.expansion import AUDIENCE
from shared.lifecycle.states import Status
from shared.model.broadcast import BroadcastState
from shared.model.keys import Key, broadcast_keys

_b = broadcasts.c
#: How many are worked on in one round.
_AT_ONCE = 20


class NewRow(NamedTuple):
    key: Key
    client: str
    id: str
    send_at: datetime | None
    expires_at: datetime | None
    flow: str
    lane: str
    correlation_id: str | None
    category: str | None
    callback_url: str | None
    traceparent: str | None
    request_hash: str
    row_body: str
    body: str
    digest_series: str | None


class Audience(NamedTuple):
    topics: Sequence[str]
    named: Sequence[str]
    excluded: Sequence[str]
    channels: Sequence[str] | None


class Stored(NamedTuple):
    key: str
    id: str
    state: BroadcastState
    starts_at: datetime
    topics: list[str]
    is_expanded: bool
    total: int | None
    request_hash: str
    has_started: bool


_COPIED = ", ".join(name for name in NewRow._fields if name != "send_at")
_INSERT = Statement(
    f"""
WITH stored AS (
    INSERT INTO broadcasts ({_COPIED}, state, starts_at, due_at, topics, named, excluded, channels)
    SELECT {_COPIED}, '{BroadcastState.RUNNING}', starts_at, starts_at, @topics, @named, @excluded, @channels
    FROM @new, greatest(now(), send_at) AS starts_at
    ON CONFLICT (id, client) DO NOTHING RETURNING key
), {add_attachments("stored")}
TABLE stored
""",
    new=NewRow,
    attached=AttachmentRow,
    **dict.fromkeys(Audience._fields, list[str]),
)

# One snapshot has the cursor and the rows.
_COUNTS = """
SELECT expanded, final_counts::text, (
    SELECT jsonb_object_agg(status, count)::text FROM (
        SELECT status, count(*) FROM states
        WHERE key > b.key AND key <= $2::uuid GROUP BY status
    ) counted
) FROM broadcasts b WHERE key = $1::uuid
"""
_COUNT_AUDIENCE = f"""
WITH counted AS MATERIALIZED (
    SELECT key, expanded + (SELECT count(*) FROM ({AUDIENCE.format("")}) audience) AS total
    FROM broadcasts b WHERE key = $1::uuid
)
UPDATE broadcasts b SET total = coalesce(b.total, counted.total) FROM counted WHERE b.key = counted.key
RETURNING b.total
"""
_COUNT_PRESENT = f"""
SELECT count(*) FROM (VALUES ($1::text, $2::text[], $3::text[], $4::text[], '', now()))
    AS b (client, topics, named, excluded, last_recipient, starts_at), LATERAL ({AUDIENCE.format("")}) audience
"""

_STORED = sa.select(*_b[Stored._fields[:-1]], _b.starts_at <= NOW)
_ACTIVE = Query(
    sa.select(_b.key, _b.state)
    .where(_b.due_at.is_not(None), (_b.starts_at <= NOW) | (_b.state == str(BroadcastState.CANCELLED)))
    .order_by(_b.due_at)
    .limit(_AT_ONCE)
)


class Counted(NamedTuple):
    expanded: int
    by_status: dict[Status, int]


class BroadcastStore(Store):
    async def insert(self, row: NewRow, audience: Audience, files: Sequence[File]) -> bool:
        """False if its client has already used its id."""
        statement = _INSERT(new=[row], attached=attachment_rows([(row.key, files)]), **audience._asdict())
        return bool(await self._database.fetch(*statement))

    async def find(self, client: str, broadcast_id: str) -> Stored | None:
        return next(iter(await self._read(_STORED.where(_b.id == broadcast_id, _b.client == client))), None)

    async def page(self, client: str, before: str | None, limit: int) -> list[Stored]:
        query = _STORED.where(_b.client == client).order_by(_b.key.desc()).limit(limit)
        return await self._read(query.where(_b.key < before) if before else query)

    async def active(self) -> list[tuple[str, BroadcastState]]:
        """Those that are to be expanded or swept, the longest waiting first."""
        return [(key, BroadcastState(state)) for key, state in await self._database.run(_ACTIVE)]

    async def set_state(self, key: str, state: BroadcastState) -> bool:
        """False if it has been cancelled. It waits for a page that is being expanded."""
        due_at: Any = {BroadcastState.PAUSED: None, BroadcastState.CANCELLED: NOW}.get(
            state, sa.case((~_b.is_expanded, _b.starts_at))
        )
        update = broadcasts.update().where(_b.key == key, _b.state != str(BroadcastState.CANCELLED))
        return bool(
            await self._database.run(update.values(state=str(state), due_at=due_at).returning(_b.key))
        )

    async def cancel_campaign(self, client: str | None, correlation_id: str) -> int:
        """Returns how many people's notifications will now not be made. A worker ends the others."""
        update = broadcasts.update().where(
            _b.correlation_id == correlation_id, ~_b.is_expanded, _b.state != str(BroadcastState.CANCELLED)
        )
        update = update.where(_b.client == client) if client else update
        # The caller ends them first, and counts them.
        cancel = update.values(state=str(BroadcastState.CANCELLED), due_at=NOW + timedelta(seconds=10))
        rows = await self._database.run(cancel.returning(_b.key, _b.expanded), LONG_TIMEOUT)
        return sum([max(0, await self.count_audience(key) - expanded) for key, expanded in rows])

    async def note_swept(self, key: str) -> None:
        await self._database.run(
            broadcasts.update().where(_b.key == key).values(due_at=None).returning(_b.key)
        )

    async def count_audience(self, key: str) -> int:
        """Once: the result is kept."""
        rows = await self._database.fetch(_COUNT_AUDIENCE, key, timeout=LONG_TIMEOUT)
        return int(rows[0][0]) if rows else 0

    async def count_present(self, client: str, *lists: Sequence[str]) -> int:
        """The audience of one that would start now. Takes its topics, and the ids that it names and excludes."""
        return int((await self._database.fetch(_COUNT_PRESENT, client, *lists, timeout=LONG_TIMEOUT))[0][0])

    async def counts(self, key: str) -> Counted:
        for expanded, final, live in await self._database.fetch(
            _COUNTS, *broadcast_keys(key), timeout=LONG_TIMEOUT
        ):
            found = json.loads(live or "{}")
            if final and sum(found.values()) < expanded:
                found = json.loads(final)
            return Counted(expanded, {status: found.get(status, 0) for status in Status})
        return Counted(0, dict.fromkeys(Status, 0))

    async def _read(self, query: sa.Select[*tuple[Any, ...]]) -> list[Stored]:
        rows = await self._database.run(query)
        return [Stored(key, id_, BroadcastState(state), *rest) for key, id_, state, *rest in rows]
