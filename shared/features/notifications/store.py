"""Reads notifications and their audit trail."""

import json
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from shared.db.batcher import Batcher, columns
from shared.db.database import LONG_TIMEOUT, Database
from shared.db.schema import attempts, events, notifications, states
from shared.features.notifications.search import Search as Search
from shared.features.notifications.search import search_statement
from shared.lifecycle.records import Attempt
from shared.lifecycle.states import Status
from shared.model.messages import DeadReason
from shared.model.notification import Notification

_STATUSES = """
SELECT wanted.*, status FROM unnest($1::text[], $2::text[]) AS wanted (client, id), LATERAL (
    SELECT status FROM notifications JOIN states USING (key) WHERE id = wanted.id AND client = wanted.client LIMIT 1
) found
"""


class Stored(NamedTuple):
    key: str
    client: str
    notification: Notification
    status: Status
    epoch: int
    updated_at: datetime
    next_try_at: datetime | None
    error: str | None
    dead_reason: DeadReason | None


class Event(NamedTuple):
    key: str | None
    at: datetime
    kind: str
    detail: dict[str, Any]


class Lookup:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._statuses = Batcher(self._statuses_of_all, database.batch_size).submit

    async def search(self, search: Search) -> list[Stored]:
        """Newest first."""
        rows = await self._database.fetch(*search_statement(search))
        return [
            Stored(key, client, Notification.known_part_of(body), Status(status), *rest)
            for key, client, body, status, *rest in rows
        ]

    async def statuses(self, client: str, ids: Sequence[str]) -> dict[str, Status]:
        return await self._statuses((client, ids))

    async def _statuses_of_all(self, asked: list[tuple[str, Sequence[str]]]) -> list[dict[str, Status]]:
        wanted = [(client, id_) for client, ids in asked for id_ in ids]
        rows = await self._database.fetch(_STATUSES, *columns(wanted, 2))
        found = {(client, id_): Status(status) for client, id_, status in rows}
        return [{id_: found[client, id_] for id_ in ids if (client, id_) in found} for client, ids in asked]

    async def keys_of_campaign(self, client: str | None, correlation_id: str, before: str) -> list[str]:
        """A page of them, newest first."""
        n = notifications.c
        query = sa.select(sa.cast(n.key, sa.Text).label("found")).where(
            n.correlation_id == correlation_id, n.key < before
        )
        query = query.where(n.client == client) if client else query
        rows = await self._database.run(query.order_by(n.key.desc()).limit(self._database.batch_size))
        return [row[0] for row in rows]

    async def attempts(self, keys: Sequence[str]) -> list[Attempt]:
        fields = [sa.cast(attempts.c.key, sa.Text), *(attempts.c[name] for name in Attempt._fields[1:])]
        query = (
            sa.select(*fields)
            .where(attempts.c.key.in_(keys))
            .order_by(attempts.c.claim, attempts.c.at, attempts.c.contact, attempts.c.part)
        )
        return [Attempt(*row) for row in await self._database.run(query)] if keys else []

    async def events(self, keys: Sequence[str]) -> list[Event]:
        return list(map(_event, await self._database.run(_events(events.c.key.in_(keys))))) if keys else []

    async def events_without_row(self, search: Search) -> AsyncIterator[list[Event]]:
        """Of other programs' messages, oldest first, in pages."""
        after = 0
        while rows := await self._database.run(
            _events(events.c.key.is_(None), events.c.id > after).limit(1000)
        ):
            after = rows[-1][0]
            page = map(_event, rows)
            yield [
                each
                for each in page
                if (search.since or each.at) <= each.at and not (search.until and each.at >= search.until)
            ]

    async def counts(self, client: str | None, correlation_id: str | None) -> dict[Status, int]:
        query = sa.select(states.c.status, sa.func.count()).group_by(states.c.status)
        for column, value in (
            (notifications.c.client, client),
            (notifications.c.correlation_id, correlation_id),
        ):
            if value is not None:
                query = query.where(column == value, notifications.c.key == states.c.key)
        found = dict(await self._database.run(query, LONG_TIMEOUT))
        return {status: found.get(status, 0) for status in Status}


def _events(*conditions: sa.ColumnElement[bool]) -> sa.Select[Any, Any, Any, Any, Any]:
    e = events.c
    return sa.select(e.id, sa.cast(e.key, sa.Text), e.at, e.kind, e.detail).where(*conditions).order_by(e.id)


def _event(row: Any) -> Event:
    _, key, at, kind, detail = row
    return Event(key, at, kind, json.loads(detail))
