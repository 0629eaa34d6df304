"""Versions of templates. A row never changes; one without a body is a deletion, so no number is used twice."""

from datetime import datetime
from typing import NamedTuple

from shared.store.batcher import Batcher, columns
from shared.store.database import Database

MAX_CACHED_LENGTH = 16_000_000

_LATEST = """
SELECT version, created_at, body FROM templates WHERE client = $1 AND name = $2 ORDER BY version DESC LIMIT 1
"""

_APPEND = f"""
WITH latest AS ({_LATEST}),
unchanged AS (
    SELECT version, created_at FROM (SELECT) AS one LEFT JOIN latest ON true
    WHERE body IS NOT DISTINCT FROM $3::text
),
added AS (
    INSERT INTO templates (client, name, version, body)
    SELECT $1, $2, coalesce((SELECT version FROM latest), 0) + 1, $3 WHERE NOT EXISTS (SELECT FROM unchanged)
    ON CONFLICT DO NOTHING
    RETURNING version, created_at
)
SELECT version, created_at, EXISTS (SELECT FROM latest WHERE body IS NOT NULL) AS existed
FROM (TABLE unchanged UNION ALL TABLE added) AS outcome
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


class Saved(NamedTuple):
    version: int
    created_at: datetime
    existed: bool


class Row(NamedTuple):
    version: int
    created_at: datetime
    body: str


class Current(NamedTuple):
    version: int
    body: bytes


class TemplateStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._cache: dict[tuple[str, str], Current] = {}
        self._cached_length = 0
        #: The newest version of a (client, name), as of a statement that starts after this call.
        self.current = Batcher(self._read_current, database.batch_size).submit

    async def save(self, client: str, name: str, body: str) -> Saved:
        return await self._append(client, name, body)

    async def delete(self, client: str, name: str) -> bool:
        return (await self._append(client, name, None)).existed

    async def get(self, client: str, name: str, version: int | None) -> Row | None:
        if version is None:
            rows = await self._database.fetch(_LATEST, client, name)
        else:
            rows = await self._database.fetch(_VERSION, client, name, version)
        return Row(*rows[0]) if rows and rows[0]["body"] else None

    async def names(self, client: str, after: str, limit: int) -> list[tuple[str, int, datetime]]:
        return await self._database.fetch(_LIST, client, after, limit)

    async def _append(self, client: str, name: str, body: str | None) -> Saved:
        while True:
            # No row means that another writer took the next number first.
            if rows := await self._database.fetch(_APPEND, client, name, body):
                return Saved(*rows[0])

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
        current = self._cache[key] = Current(version, body.encode())
        self._cached_length += len(current.body)
        return current
