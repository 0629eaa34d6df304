"""Receipts, and the events that wait to be turned into callbacks."""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from shared.db.database import Store
from shared.db.query import NOW, Query, among, lock_due
from shared.db.schema import callbacks, events, notifications, states

_c, _e, _n = callbacks.c, events.c, notifications.c


def _take() -> sa.Select[*tuple[Any, ...]]:
    update = callbacks.update().where(among(_c.id, lock_due(callbacks)))
    taken = update.values(due_at=NOW + timedelta(seconds=10)).returning(callbacks).cte()
    about = sa.select(_n.client, _n.id, _n.correlation_id, _n.lane, _n.traceparent, _n.callback_url)
    row = about.where(_n.key == taken.c.key).limit(1).lateral()
    return sa.select(*taken.c["id", "at", "event", "detail"], row).order_by(taken.c.at)


def _add_receipt() -> sa.Insert:
    key, detail = sa.bindparam("about", type_=_e.key.type), sa.bindparam("receipt", type_=_e.detail.type)
    # A provider may post one receipt twice.
    is_new = ~sa.exists().where(_e.key == key, _e.kind == "receipt", _e.detail == detail)
    event = sa.select(key, sa.literal("receipt"), detail).where(is_new)
    added = events.insert().from_select(["key", "kind", "detail"], event).returning(_e.key, _e.detail).cte()
    body = sa.func.jsonb_build_object("receipt", added.c.detail)
    calls_back = sa.exists().where(states.c.key == key, states.c.calls_back)
    callback = sa.select(added.c.key, sa.literal("notification.receipt"), body).where(calls_back)
    return callbacks.insert().from_select(["key", "event", "detail"], callback)


_TAKE, _ADD_RECEIPT = Query(_take()), Query(_add_receipt())
_CLEAR = Query(callbacks.delete().where(_c.id == sa.any_(sa.bindparam("ids"))))


class Callback(NamedTuple):
    id: str
    at: datetime
    event: str
    detail: dict[str, Any]
    client: str
    notification_id: str
    correlation_id: str | None
    lane: str
    traceparent: str | None
    url: str


class CallbackStore(Store):
    async def take(self, limit: int) -> list[Callback]:
        return [Callback(*row) for row in await self._database.run(_TAKE, limit=limit)]

    async def clear(self, ids: Sequence[str]) -> None:
        await self._database.run(_CLEAR, ids=ids)

    async def add_receipt(self, key: str, detail: dict[str, Any]) -> None:
        await self._database.run(_ADD_RECEIPT, about=key, receipt=json.dumps(detail))
