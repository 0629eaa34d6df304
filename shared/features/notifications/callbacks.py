"""Receipts, and the events that wait to be turned into callbacks."""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from shared.db.database import Store
from shared.db.query import NOW, Query, among, lock_due
from shared.db.schema import callbacks, clients, events, notifications, states

_c, _e, _n = callbacks.c, events.c, notifications.c


#: In one step, each of so many clients gets a page.
_CLIENTS_AT_ONCE = 8


def _due_clients() -> sa.Subquery:
    """It skips from one client to the next in the index, and reads no other row."""
    first = sa.select(_c.client, _c.due_at).order_by(_c.client, _c.due_at).limit(1)
    found = first.subquery().select().cte(recursive=True)
    following = first.where(_c.client > found.c.client).correlate(found).lateral()
    found = found.union_all(sa.select(following).select_from(found).join(following, sa.true()))
    due = sa.select(found.c.client).where(found.c.due_at <= NOW)
    return due.order_by(sa.func.random()).limit(_CLIENTS_AT_ONCE).subquery()


def _take() -> sa.Select[*tuple[Any, ...]]:
    due = _due_clients()
    page = lock_due(callbacks).where(_c.client == due.c.client).correlate(due).lateral()
    update = callbacks.update().where(among(_c.id, sa.select(page).select_from(due).join(page, sa.true())))
    taken = update.values(due_at=NOW + timedelta(seconds=10)).returning(callbacks).cte()
    about = sa.select(_n.client, _n.id, _n.correlation_id, _n.lane, _n.traceparent, _n.callback_url)
    row = about.where(_n.key == taken.c.key).limit(1).lateral()
    # An event about a recipient has no notification, and goes to its client's URL.
    own_url = sa.select(clients.c.callback_url).where(clients.c.name == taken.c.client).scalar_subquery()
    columns = (
        *taken.c["id", "at", "event", "detail"],
        sa.func.coalesce(row.c.client, taken.c.client),
        *row.c["id", "correlation_id", "lane", "traceparent"],
        sa.case((row.c.id.is_(None), own_url), else_=row.c.callback_url),
    )
    return sa.select(*columns).select_from(taken.outerjoin(row, sa.true())).order_by(taken.c.at)


def _add_receipt() -> sa.Insert:
    key, detail = sa.bindparam("about", type_=_e.key.type), sa.bindparam("receipt", type_=_e.detail.type)
    # A provider may post one receipt twice.
    is_new = ~sa.exists().where(_e.key == key, _e.kind == "receipt", _e.detail == detail)
    event = sa.select(key, sa.literal("receipt"), detail).where(is_new)
    added = events.insert().from_select(["key", "kind", "detail"], event).returning(_e.key, _e.detail).cte()
    body = sa.func.jsonb_build_object("receipt", added.c.detail)
    callback = sa.select(added.c.key, sa.literal("notification.receipt"), body, _n.client).where(
        _n.key == added.c.key, states.c.key == _n.key, states.c.calls_back
    )
    return callbacks.insert().from_select(["key", "event", "detail", "client"], callback)


_TAKE, _ADD_RECEIPT = Query(_take()), Query(_add_receipt())
_CLEAR = Query(callbacks.delete().where(_c.id == sa.any_(sa.bindparam("ids"))))


class Callback(NamedTuple):
    id: str
    at: datetime
    event: str
    detail: dict[str, Any]
    client: str
    #: None if it is about a recipient.
    notification_id: str | None
    correlation_id: str | None
    lane: str | None
    traceparent: str | None
    url: str | None


class CallbackStore(Store):
    async def take(self, limit: int) -> list[Callback]:
        return [Callback(*row) for row in await self._database.run(_TAKE, limit=limit)]

    async def clear(self, ids: Sequence[str]) -> None:
        await self._database.run(_CLEAR, ids=ids)

    async def add_receipt(self, key: str, detail: dict[str, Any]) -> None:
        await self._database.run(_ADD_RECEIPT, about=key, receipt=json.dumps(detail))
