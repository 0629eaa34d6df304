"""Versions of templates. A row never changes; one without a body is a deletion, so no number is used twice."""

import json
from datetime import datetime
from typing import NamedTuple

from sqlalchemy.dialects.postgresql import insert

from shared.db.batcher import Batcher, columns
from shared.db.database import Database
from shared.db.schema import templates
from shared.features.templates.model import Precondition, StaleVersionError, TemplateVersion

MAX_CACHED_LENGTH = 16_000_000

_LATEST = """
SELECT version, created_at, body FROM templates WHERE client = $1 AND name = $2 ORDER BY version DESC LIMIT 1
"""

_VERSION = "SELECT version, created_at, body FROM templates WHERE client = $1 AND name = $2 AND version = $3"

_CURRENT = """
SELECT latest.version, CASE WHEN latest.version <> wanted.cached THEN latest.body END
FROM unnest($1::text[], $2::text[], $3::int[]) WITH ORDINALITY AS wanted (client, name, cached, position)
LEFT JOIN LATERAL (
    SELECT version, body FROM templates
    WHERE client = wanted.client AND name = wanted.name ORDER BY version DESC LIMIT 1
) AS latest ON true
ORDER BY wanted.position
"""

_LIST = """
SELECT name, version, created_at FROM templates AS listed
WHERE client = $1 AND name > $2 AND body IS NOT NULL AND NOT EXISTS (
    SELECT FROM templates WHERE client = $1 AND name = listed.name AND version > listed.version
)
ORDER BY name LIMIT $3
"""


class Row(NamedTuple):
    version: int
    created_at: datetime
    body: str


class Current(NamedTuple):
    version: int
    body: bytes
    push_data: list[str]


class TemplateStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._cache: dict[tuple[str, str], Current] = {}
        self._cached_length = 0
        #: The newest version of a (client, name), as of a statement that starts after this call.
        self.current = Batcher(self._read_current, database.batch_size).submit

    async def save(
        self, client: str, name: str, body: str, precondition: Precondition
    ) -> tuple[TemplateVersion, bool]:
        """The version that holds `body`, and whether the name is new."""
        while True:
            number, row = await self._latest(client, name)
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
        if version is None:
            rows = await self._database.fetch(_LATEST, client, name)
        else:
            rows = await self._database.fetch(_VERSION, client, name, version)
        return Row(*rows[0]) if rows and rows[0]["body"] else None

    async def names(self, client: str, after: str, limit: int) -> list[tuple[str, int, datetime]]:
        return await self._database.fetch(_LIST, client, after, limit)

    async def _latest(self, client: str, name: str) -> tuple[int, Row | None]:
        """The last number that was used, and its row unless that is a deletion."""
        rows = await self._database.fetch(_LATEST, client, name)
        return (rows[0]["version"], Row(*rows[0]) if rows[0]["body"] else None) if rows else (0, None)

    async def _append(self, client: str, name: str, version: int, body: str | None) -> TemplateVersion | None:
        """None if another writer took the number first: the primary key makes the check and the write atomic."""
        rows = await self._database.run(
            insert(templates)
            .values(client=client, name=name, version=version, body=body)
            .on_conflict_do_nothing()
            .returning(templates.c.created_at)
        )
        return TemplateVersion(name=name, version=version, created_at=rows[0][0]) if rows else None

    async def _read_current(self, wanted: list[tuple[str, str]]) -> list[Current | None]:
        """Always asks for the version; the body travels only if that is not the cached one."""
        known = {key: self._cache.get(key) for key in wanted}
        asked = [(*key, cached.version if cached else 0) for key, cached in known.items()]
        rows = await self._database.fetch(_CURRENT, *columns(asked, 3))
        for (client, name, cached_version), (version, body) in zip(asked, rows, strict=True):
            if version != cached_version:
                known[client, name] = self._keep((client, name), version, body) if body else None
        return [known[key] for key in wanted]

    def _keep(self, key: tuple[str, str], version: int, body: str) -> Current:
        if self._cached_length > MAX_CACHED_LENGTH:
            self._cache.clear()
            self._cached_length = 0
        current = self._cache[key] = Current(version, body.encode(), json.loads(body).get("pushData", []))
        self._cached_length += len(current.body)
        return current
