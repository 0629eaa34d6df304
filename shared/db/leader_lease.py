"""Jobs that one process at a time should do. A lease, since a lock would not survive PgBouncer or a freeze."""

from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from shared.db.database import Database
from shared.db.query import NOW, Query
from shared.db.schema import leader_leases
from shared.model.keys import new_key

_terms = {"holder": sa.bindparam("holder"), "until": NOW + sa.bindparam("duration", type_=sa.Interval)}
_is_free = (leader_leases.c.holder == _terms["holder"]) | (leader_leases.c.until < NOW)
_HOLD = Query(
    insert(leader_leases)
    .values(name=sa.bindparam("name"), **_terms)
    .on_conflict_do_update(index_elements=["name"], set_=_terms, where=_is_free)
    .returning(leader_leases.c.name)
)


class LeaderLease:
    def __init__(self, database: Database, name: str, seconds: float) -> None:
        self._database = database
        self._lease: dict[str, Any] = {"name": name, "holder": new_key()}
        self._duration = timedelta(seconds=seconds)
        self.held_last_time = False

    async def hold(self) -> bool:
        """Takes or renews the lease, unless another process has it."""
        self.held_last_time = bool(await self._database.run(_HOLD, **self._lease, duration=self._duration))
        return self.held_last_time

    async def release(self) -> None:
        await self._database.run(sa.delete(leader_leases).filter_by(**self._lease))
