"""Incidents, and who has been notified of them. One row for each, however many replicas see it."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from shared.db.database import Store
from shared.db.query import NOW, Query, unnest
from shared.db.schema import incidents

_i = incidents.c
_IS_OPEN = _i.ended_at.is_(None)
_RECENT = Query(incidents.select().where(_IS_OPEN | (_i.ended_at > NOW - timedelta(hours=1))).order_by(_i.id))

_add = insert(incidents).from_select(["name", "summary"], unnest("found", _i.name, _i.summary).select())
_CHANGE = Query(
    _add.on_conflict_do_update(None, ["name"], _IS_OPEN, set_={"summary": _add.excluded.summary}).add_cte(
        incidents.update()
        .where(_IS_OPEN, _i.name == sa.any_(sa.bindparam("ending")))
        .values(ended_at=NOW)
        .cte(),
        incidents.delete().where(_i.ended_at < NOW - timedelta(days=1)).cte(),
    )
)


class Incident(NamedTuple):
    id: int
    name: str
    summary: str
    opened_at: datetime
    ended_at: datetime | None
    notified: Sequence[str]


class Incidents(Store):
    async def recent(self) -> list[Incident]:
        """Those that are open, or ended within the hour."""
        return [Incident(*row) for row in await self._database.run(_RECENT)]

    async def change(self, summaries: Mapping[str, str], ending: Sequence[str]) -> None:
        """Opens each incident in `summaries`, or rewords it if it is open."""
        await self._database.run(_CHANGE, found=summaries.items(), ending=ending)

    async def note_notified(self, incident_id: int, what: str) -> None:
        await self._database.run(
            incidents.update().filter_by(id=incident_id).values(notified=_i.notified + [what])  # noqa: RUF005
        )
