"""Reads notifications and their audit trail."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from shared.db.batcher import Batcher
from shared.db.database import LONG_TIMEOUT, Database
from shared.db.query import Query, unnest
from shared.db.schema import attempts, broadcasts, events, notifications, states
from shared.features.notifications.search import Search as Search
from shared.features.notifications.search import search_statement
from shared.lifecycle.records import Attempt
from shared.lifecycle.states import Status
from shared.model.errors import NotFoundError
from shared.model.keys import BEFORE_ALL_KEYS
from shared.model.messages import DeadReason

_n, _a, _e = notifications.c, attempts.c, events.c
_wanted = unnest("wanted", _n.client, _n.id)
_status = sa.select(states.c.status).where(
    states.c.key == _n.key, _n.id == _wanted.c.id, _n.client == _wanted.c.client
)
_STATUSES = Query(sa.select(_wanted, _status.limit(1).lateral()))
_EVENTS = sa.select(_e.key, _e.at, _e.kind, _e.detail).order_by(_e.id)


class Stored(NamedTuple):
    key: str
    #: None if it is large.
    body: str | None
    size: int
    addresses: int
    client: str
    status: Status
    epoch: int
    updated_at: datetime
    next_try_at: datetime | None
    error: str | None
    dead_reason: DeadReason | None
    has_recipient: bool
    seen_at: datetime | None
    next_step_at: datetime | None
    digest_id: str | None


class Event(NamedTuple):
    key: str | None
    at: datetime
    kind: str
    detail: dict[str, Any]


def no_such_notification() -> NotFoundError:
    return NotFoundError("There is no notification with this id")


class Lookup:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._statuses = Batcher(self._statuses_of_all, database.batch_size).submit

    async def search(self, search: Search) -> list[Stored]:
        """Newest first."""
        rows = await self._database.fetch(*search_statement(search))
        return [
            Stored(key, body, size, addresses, client, Status(status), *rest)
            for key, body, size, addresses, client, status, *rest in rows
        ]

    async def by_id(self, client: str, notification_id: str) -> Stored:
        for stored in await self.search(Search(client=client, id=notification_id, limit=1)):
            return stored
        raise no_such_notification()

    async def bodies(self, found: Sequence[Stored]) -> dict[str, str]:
        """By key. One that has been deleted since the search may be missing."""
        bodies = {each.key: each.body for each in found if each.body}
        if large := [each.key for each in found if not each.body]:
            bodies.update(await self._database.run(sa.select(_n.key, _n.body).where(_n.key.in_(large))))
        return bodies

    async def statuses(self, client: str, ids: Sequence[str]) -> dict[str, Status]:
        return await self._statuses((client, ids))

    async def _statuses_of_all(self, asked: list[tuple[str, Sequence[str]]]) -> list[dict[str, Status]]:
        wanted = [(client, id_) for client, ids in asked for id_ in ids]
        rows = await self._database.run(_STATUSES, wanted=wanted)
        found = {(client, id_): Status(status) for client, id_, status in rows}
        return [{id_: found[client, id_] for id_ in ids if (client, id_) in found} for client, ids in asked]

    async def keys_of_campaign(self, client: str | None, correlation_id: str, before: str) -> list[str]:
        """A page of them, newest first."""
        query = sa.select(_n.key).where(_n.correlation_id == correlation_id, _n.key < before)
        query = query.where(_n.client == client) if client else query
        rows = await self._database.run(query.order_by(_n.key.desc()).limit(self._database.batch_size))
        return [row[0] for row in rows]

    async def broadcast_key(self, client: str | None, broadcast_id: str) -> str:
        """For one that does not exist, a key that no notification follows."""
        query = sa.select(broadcasts.c.key).where(broadcasts.c.id == broadcast_id)
        rows = await self._database.run(query.where(broadcasts.c.client == client) if client else query)
        return str(rows[0][0]) if rows else BEFORE_ALL_KEYS

    async def attempts(self, keys: Sequence[str]) -> list[Attempt]:
        query = sa.select(*_a[Attempt._fields]).order_by(_a.claim, _a.at, _a.contact, _a.part)
        return [Attempt(*row) for row in await self._database.run(query.where(_a.key.in_(keys)))]

    async def events(self, keys: Sequence[str]) -> list[Event]:
        return [Event(*row) for row in await self._database.run(_EVENTS.where(_e.key.in_(keys)))]

    async def events_without_row(self, search: Search) -> AsyncIterator[list[Event]]:
        """Of other programs' messages, oldest first, in pages."""
        query, after = _EVENTS.add_columns(_e.id).where(_e.key.is_(None)).limit(1000), 0
        while rows := await self._database.run(query.where(_e.id > after)):
            after = rows[-1][-1]
            yield [
                Event(key, at, kind, detail)
                for key, at, kind, detail, _ in rows
                if (search.since or at) <= at and not (search.until and at >= search.until)
            ]

    async def counts(self, client: str | None, correlation_id: str | None) -> dict[Status, int]:
        query = sa.select(states.c.status, sa.func.count()).group_by(states.c.status)
        for column, value in ((_n.client, client), (_n.correlation_id, correlation_id)):
            if value is not None:
                query = query.where(column == value, _n.key == states.c.key)
        found = dict(await self._database.run(query, LONG_TIMEOUT))
        return {status: found.get(status, 0) for status in Status}
