"""Versions of templates. A row never changes; one without a body is a deletion, so no number is used twice."""

import json
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from shared.db.batcher import Batcher
from shared.db.database import Database
from shared.db.query import Query, unnest
from shared.db.schema import templates
from shared.features.templates.model import Precondition, StaleVersionError, TemplateVersion
from shared.features.templates.variables import Mentions, mentions_in

MAX_CACHED_LENGTH = 16_000_000

_t = templates.c
_NEWEST = sa.select(_t.version, _t.created_at, _t.body).order_by(_t.version.desc()).limit(1)
_cached = unnest("cached", _t.client, _t.name, _t.version)
_newest = _NEWEST.filter_by(client=_cached.c.client, name=_cached.c.name).lateral()
_CHANGED = Query(
    sa.select(_cached.c.client, _cached.c.name, _newest.c.version, _newest.c.body)
    .outerjoin(_newest, sa.true())
    .where(_newest.c.version.is_distinct_from(_cached.c.version))
)


class Row(NamedTuple):
    version: int
    created_at: datetime
    body: str


class Current(NamedTuple):
    version: int
    body: bytes
    push_data: list[str]
    mentions: Mentions


class TemplateStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._cache: dict[tuple[Any, ...], Current] = {}
        self._cached_length = 0
        #: The newest version of a (client, name), as of a statement that starts after this call.
        self.current = Batcher(self._read_current, database.batch_size).submit
        self._read_pinned = Batcher(self._read_versions, database.batch_size).submit

    async def pinned(self, client: str, name: str, version: int) -> Current | None:
        return self._cache.get((client, name, version)) or await self._read_pinned((client, name, version))

    async def save(
        self, client: str, name: str, body: str, precondition: Precondition
    ) -> tuple[TemplateVersion, bool]:
        """The version that holds `body`, and whether the name is new."""
        while True:
            number, row = await self._find(client=client, name=name)
            newest = row.version if row else None
            saved = None
            if row and row.body == body:
                saved = TemplateVersion(name=name, version=row.version, created_at=row.created_at)
            if not precondition(newest):
                raise StaleVersionError(newest, saved)
            if saved := saved or await self._append(client, name, number + 1, body):
                return saved, row is None

    async def delete(self, client: str, name: str, precondition: Precondition) -> bool:
        while row := await self.get(client, name, None):
            if not precondition(row.version):
                raise StaleVersionError(row.version)
            if await self._append(client, name, row.version + 1, None):
                return True
        return False

    async def get(self, client: str, name: str, version: int | None) -> Row | None:
        exact = {} if version is None else {"version": version}
        return (await self._find(client=client, name=name, **exact))[1]

    async def names(self, client: str, after: str, limit: int) -> list[tuple[str, int, datetime]]:
        other = templates.alias().c
        has_newer = sa.exists().where(
            other.client == client, other.name == _t.name, other.version > _t.version
        )
        query = sa.select(_t.name, _t.version, _t.created_at).where(_t.client == client, _t.name > after)
        query = query.where(_t.body.is_not(None), ~has_newer)
        return await self._database.run(query.order_by(_t.name).limit(limit))

    async def _find(self, **columns: object) -> tuple[int, Row | None]:
        """The highest version number that matches, and its row unless that is a deletion."""
        rows = [Row(*row) for row in await self._database.run(_NEWEST.filter_by(**columns))]
        return (rows[0].version, rows[0] if rows[0].body else None) if rows else (0, None)

    async def _append(self, client: str, name: str, version: int, body: str | None) -> TemplateVersion | None:
        """None if another writer took the number first: the primary key makes the check and the write atomic."""
        append = insert(templates).values(client=client, name=name, version=version, body=body)
        rows = await self._database.run(append.on_conflict_do_nothing().returning(_t.created_at))
        return TemplateVersion(name=name, version=version, created_at=rows[0][0]) if rows else None

    async def _read_current(self, wanted: list[tuple[str, str]]) -> list[Current | None]:
        """Always asks for the version; the body travels only if that is not the cached one."""
        known = {key: self._cache.get(key) for key in wanted}
        asked = [(*key, cached.version if cached else 0) for key, cached in known.items()]
        for client, name, version, body in await self._database.run(_CHANGED, cached=asked):
            known[client, name] = self._keep((client, name), version, body) if body else None
        return [known[key] for key in wanted]

    async def _read_versions(self, wanted: list[tuple[str, str, int]]) -> list[Current | None]:
        known = {key: self._cache.get(key) for key in wanted}
        for key, cached in known.items():
            if not cached and (row := await self.get(*key)):
                known[key] = self._keep(key, row.version, row.body)
        return [known[key] for key in wanted]

    def _keep(self, key: tuple[Any, ...], version: int, body: str) -> Current:
        if self._cached_length > MAX_CACHED_LENGTH:
            self._cache.clear()
            self._cached_length = 0
        push_data = json.loads(body).get("pushData", [])
        current = self._cache[key] = Current(version, body.encode(), push_data, mentions_in(body.encode()))
        self._cached_length += len(current.body)
        return current
