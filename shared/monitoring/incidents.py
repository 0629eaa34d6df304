"""Incidents, and who has been told of them. One row for each, however many replicas see it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from shared.db.database import Database

_RECENT = """
SELECT id, name, summary, opened_at, ended_at, notified FROM incidents
WHERE coalesce(ended_at > now() - interval '1 hour', true) ORDER BY id
"""

_CHANGE = """
WITH ended AS (
    UPDATE incidents SET ended_at = now() WHERE ended_at IS NULL AND name = ANY($3::text[])
), forgotten AS (
    DELETE FROM incidents WHERE ended_at < now() - interval '1 day'
)
INSERT INTO incidents (name, summary) SELECT * FROM unnest($1::text[], $2::text[])
ON CONFLICT (name) WHERE ended_at IS NULL DO UPDATE SET summary = excluded.summary
"""

_NOTIFIED = "UPDATE incidents SET notified = notified || $2::text WHERE id = $1"


class Incident(NamedTuple):
    id: int
    name: str
    summary: str
    opened_at: datetime
    ended_at: datetime | None
    notified: Sequence[str]


class Incidents:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def recent(self) -> list[Incident]:
        """Those that are open, or ended within the hour."""
        return [Incident(*row) for row in await self._database.fetch(_RECENT)]

    async def change(self, summaries: Mapping[str, str], ending: Sequence[str]) -> None:
        """Opens each incident in `summaries`, or rewords it if it is open."""
        await self._database.fetch(_CHANGE, list(summaries), list(summaries.values()), ending)

    async def note_notified(self, incident_id: int, what: str) -> None:
        await self._database.fetch(_NOTIFIED, incident_id, what)
