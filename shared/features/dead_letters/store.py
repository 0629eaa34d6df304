"""The index of `dlq`. Listing, replaying and discarding all go by it; the queue is then made to agree."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from shared.db.database import LONG_TIMEOUT, Store
from shared.db.query import NOW, Query, among
from shared.db.schema import attachments, dead_letters, events, sensitive_contents
from shared.lifecycle.outbox import PUBLISH_GRACE
from shared.model.keys import BEFORE_ALL_KEYS, first_key_at, is_key
from shared.model.messages import DeadLetterGroup, DeadReason

#: How many dead letters one commit replays or discards.
STEP = 1000

_d = dead_letters.c
_IS_PUBLISHED = _d.due_at.is_(None)
_COUNTS = Query(
    sa.select(NOW, sa.func.count().filter(_IS_PUBLISHED), sa.func.count()).select_from(dead_letters)
)
_ANY_UNPUBLISHED = Query(sa.select(_d.id).where(~_IS_PUBLISHED).limit(1))


class DeadLetterFilter(NamedTuple):
    ids: Sequence[str] = ()  # of dead letters, notifications or messages
    client: str | None = None
    reason: DeadReason | None = None
    channel: str | None = None
    lane: str | None = None
    error: str | None = None  # a part of it, in any letter case
    cause: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    destination: str | None = None

    def pinned(self) -> DeadLetterFilter:
        """Leaves out dead letters written from now on: whoever confirms a count has not agreed to those."""
        now = datetime.now(UTC)
        return self._replace(until=min(self.until or now, now))


class DeadLetterRow(NamedTuple):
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


class Counts(NamedTuple):
    at: datetime
    published: int
    total: int


class DeadLetterStore(Store):
    async def page(self, wanted: DeadLetterFilter, before: str | None, limit: int) -> list[DeadLetterRow]:
        """Newest first, so that a discard never includes dead letters that are written while it runs."""
        query = (
            sa.select(*_d[DeadLetterRow._fields]).where(*matching(wanted)).order_by(_d.id.desc()).limit(limit)
        )
        rows = await self._database.run(query.where(_d.id < before) if before else query, LONG_TIMEOUT)
        return [DeadLetterRow(*row) for row in rows]

    async def groups(self, wanted: DeadLetterFilter, limit: int) -> tuple[list[DeadLetterGroup], int]:
        """The largest groups by destination and cause, and the size of all groups together, listed or not."""
        size, kind = sa.func.count(), (_d.cause, _d.destination, _d.channel, _d.reason)
        latest, total = sa.func.max(_d.died_at), sa.func.sum(size).over()
        query = sa.select(_d.reason, _d.channel, _d.cause, size, latest, _d.destination, total)
        query = query.where(*matching(wanted)).group_by(*kind).order_by(size.desc(), *kind)
        rows = await self._database.run(query.limit(limit), LONG_TIMEOUT)
        return [DeadLetterGroup(*row[:-1]) for row in rows], int(rows[0][-1]) if rows else 0

    async def groups_since(self, since: datetime) -> list[DeadLetterGroup]:
        return (await self.groups(DeadLetterFilter(since=since), 1000))[0]

    async def body(self, dead_letter_id: str, limit: int) -> bytes | None:
        """Its first `limit` bytes."""
        start = sa.func.substr(_d.body, 1, limit)
        rows = await self._database.run(sa.select(start).where(_d.id == dead_letter_id))
        return rows[0][0] if rows else None

    async def discard(self, ids: Sequence[str]) -> int:
        delete = dead_letters.delete().where(_d.id == sa.any_(sa.literal(ids)), ~_d.replaying)
        gone = delete.returning(_d.key, _d.message_id).cte().c
        detail = sa.func.jsonb_strip_nulls(sa.func.jsonb_build_object("messageId", gone.message_id))
        event = sa.select(gone.key, sa.literal("discarded"), detail)
        audit = events.insert().from_select(["key", "kind", "detail"], event).returning(events.c.id)
        wiped = sensitive_contents.delete().where(among(sensitive_contents.c.key, sa.select(gone.key)))
        keys = wiped.returning(sensitive_contents.c.key).cte()
        files = attachments.delete().where(among(attachments.c.key, keys.select())).cte()
        return len(await self._database.run(audit.add_cte(files), LONG_TIMEOUT))

    async def counts(self) -> Counts:
        [row] = await self._database.run(_COUNTS, LONG_TIMEOUT)
        return Counts(*row)

    async def any_unpublished(self) -> bool:
        return bool(await self._database.run(_ANY_UNPUBLISHED))

    async def republish_drained(self, ids: Sequence[str], since: datetime) -> None:
        """Makes them due again, except any published `since`, which has a message further back in the queue."""
        drained = sa.select(_d.id).where(_d.id == sa.any_(sa.literal(ids)), _d.published_at < since)
        locked = among(_d.id, drained.order_by(_d.id).with_for_update(key_share=True))
        await self._database.run(dead_letters.update().where(locked).values(due_at=NOW, published_at=None))

    async def republish_missing(self, since: datetime) -> None:
        """Makes due again, in short commits, those that a sweep begun at `since` did not find in the queue."""
        is_old = sa.func.coalesce(_d.published_at < since - timedelta(seconds=PUBLISH_GRACE), True)
        in_order = sa.select(_d.id, (_IS_PUBLISHED & is_old).label("lost")).order_by(_d.id)
        last = [(BEFORE_ALL_KEYS,)]
        while last:
            page = in_order.where(_d.id > last[0][0]).limit(self._database.batch_size).cte().c
            lost = among(_d.id, sa.select(page.id).where(page.lost))
            update = dead_letters.update().where(lost).values(due_at=NOW).cte()
            query = sa.select(page.id).order_by(page.id.desc()).limit(1).add_cte(update)
            last = await self._database.run(query, LONG_TIMEOUT)


def matching(wanted: DeadLetterFilter) -> list[sa.ColumnElement[bool]]:
    conditions: list[sa.ColumnElement[bool]] = [~_d.replaying]
    for name in ("client", "reason", "channel", "destination", "lane", "cause"):
        if (value := getattr(wanted, name)) is not None:
            conditions.append(sa.func.coalesce(_d[name], "") == value)
    if wanted.ids:
        own_ids = list(filter(is_key, wanted.ids))
        conditions.append(
            sa.or_(_d.message_id.in_(wanted.ids), _d.id.in_(own_ids) if own_ids else sa.false())
        )
    if wanted.error:
        conditions.append(sa.func.strpos(sa.func.lower(_d.error), sa.func.lower(wanted.error)) > 0)
    if wanted.since:
        conditions.append(_d.id >= first_key_at(wanted.since))
    if wanted.until:
        conditions.append(_d.id < first_key_at(wanted.until))
    return conditions
