"""The index of `dlq`. Listing, replaying and discarding all go by it; the queue is then made to agree."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import sqlalchemy as sa

from shared.db.database import LONG_TIMEOUT, Database
from shared.db.schema import dead_letters
from shared.lifecycle.outbox import PUBLISH_GRACE
from shared.model.keys import first_key_at, is_key
from shared.model.messages import DeadReason

#: How many letters one commit replays or discards.
STEP = 1000

_DISCARD = """
WITH taken AS (DELETE FROM dead_letters WHERE id = ANY($1::uuid[]) AND NOT replaying RETURNING key, message_id)
INSERT INTO events (key, kind, detail)
SELECT key, 'discarded', jsonb_strip_nulls(jsonb_build_object('messageId', message_id)) FROM taken
RETURNING 1
"""

# A letter published since $2 has a copy further back in the queue.
_MARK_DRAINED = """
UPDATE dead_letters SET due_at = now(), published_at = NULL WHERE id = ANY(ARRAY(
    SELECT id FROM dead_letters WHERE id = ANY($1::uuid[]) AND published_at < $2 ORDER BY id FOR NO KEY UPDATE
))
"""

_MARK_MISSING = f"""
WITH page AS (
    SELECT id, due_at IS NULL AND coalesce(published_at < $3::timestamptz - interval '{PUBLISH_GRACE} s', true) AS lost
    FROM dead_letters WHERE id > $1::uuid ORDER BY id LIMIT $2
), marked AS (
    UPDATE dead_letters SET due_at = now() WHERE id = ANY(ARRAY(SELECT id FROM page WHERE lost))
)
SELECT id::text, lost FROM page
"""

_CENSUS = "SELECT now(), count(*) FILTER (WHERE due_at IS NULL), count(*) FROM dead_letters"
_ANY_UNPUBLISHED = "SELECT FROM dead_letters WHERE due_at IS NOT NULL LIMIT 1"
_BODY = "SELECT body FROM dead_letters WHERE id = $1"


class DeadLetterFilter(NamedTuple):
    ids: Sequence[str] = ()  # of letters, notifications or messages
    client: str | None = None
    reason: DeadReason | None = None
    channel: str | None = None
    lane: str | None = None
    error: str | None = None  # a part of it, in any letter case
    cause: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    destination: str | None = None

    def pinned(self) -> "DeadLetterFilter":
        """Leaves out letters that die from now on: whoever confirms a count has not agreed to those."""
        now = datetime.now(UTC)
        return self._replace(until=min(self.until or now, now))


class Letter(NamedTuple):
    id: str
    key: str | None
    reason: DeadReason
    lane: str
    client: str | None
    message_id: str | None
    channel: str | None
    destination: str | None
    error: str | None
    retry_count: int | None


class Group(NamedTuple):
    reason: DeadReason
    channel: str | None
    cause: str
    size: int
    latest: datetime
    destination: str | None = None


class Census(NamedTuple):
    at: datetime
    published: int
    total: int


class DeadLetterStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def page(self, wanted: DeadLetterFilter, before: str | None, limit: int) -> list[Letter]:
        """Newest first, so that letters that die during a discard are never met by it."""
        c = dead_letters.c
        fields = [sa.cast(c[name], sa.Text) if name in ("id", "key") else c[name] for name in Letter._fields]
        query = sa.select(*fields).where(*matching(wanted)).order_by(c.id.desc()).limit(limit)
        rows = await self._database.run(query.where(c.id < before) if before else query, LONG_TIMEOUT)
        return [Letter(*row) for row in rows]

    async def groups(self, wanted: DeadLetterFilter, limit: int) -> tuple[list[Group], int]:
        """The largest groups by destination and cause, and the number of letters in all of them, listed or not."""
        c, size = dead_letters.c, sa.func.count()
        query = sa.select(
            c.reason,
            c.channel,
            c.cause,
            size,
            sa.func.max(c.died_at),
            c.destination,
            sa.func.sum(size).over(),
        )
        kind = (c.cause, c.destination, c.channel, c.reason)
        query = query.where(*matching(wanted)).group_by(*kind).order_by(size.desc(), *kind)
        rows = await self._database.run(query.limit(limit), LONG_TIMEOUT)
        return [Group(*row[:-1]) for row in rows], int(rows[0][-1]) if rows else 0

    async def body(self, letter_id: str) -> bytes | None:
        return next((row[0] for row in await self._database.fetch(_BODY, letter_id)), None)

    async def discard(self, ids: Sequence[str]) -> int:
        return len(await self._database.fetch(_DISCARD, ids, timeout=LONG_TIMEOUT))

    async def census(self) -> Census:
        [row] = await self._database.fetch(_CENSUS, timeout=LONG_TIMEOUT)
        return Census(*row)

    async def any_unpublished(self) -> bool:
        return bool(await self._database.fetch(_ANY_UNPUBLISHED))

    async def mark_drained(self, ids: Sequence[str], since: datetime) -> None:
        await self._database.fetch(_MARK_DRAINED, ids, since)

    async def mark_missing(self, since: datetime) -> int:
        return await self._database.in_pages(_MARK_MISSING, since)


def matching(wanted: DeadLetterFilter) -> list[sa.ColumnElement[bool]]:
    c = dead_letters.c
    conditions: list[sa.ColumnElement[bool]] = [sa.not_(c.replaying)]
    for name in ("client", "reason", "channel", "destination", "lane", "cause"):
        if (value := getattr(wanted, name)) is not None:
            conditions.append(sa.func.coalesce(c[name], "") == value)
    if wanted.ids:
        own_ids = list(filter(is_key, wanted.ids))
        conditions.append(sa.or_(c.message_id.in_(wanted.ids), c.id.in_(own_ids) if own_ids else sa.false()))
    if wanted.error:
        conditions.append(sa.func.strpos(sa.func.lower(c.error), sa.func.lower(wanted.error)) > 0)
    if wanted.since:
        conditions.append(c.id >= first_key_at(wanted.since))
    if wanted.until:
        conditions.append(c.id < first_key_at(wanted.until))
    return conditions
