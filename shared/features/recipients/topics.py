"""Topics, which are named sets of recipients. One exists while it has a member."""

import re
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from shared.db.database import LONG_TIMEOUT, Store
from shared.db.query import NOW, Query, among
from shared.db.schema import broadcasts, recipients, topic_members
from shared.features.recipients.store import IS_MEMBER
from shared.model.broadcast import BroadcastState
from shared.model.errors import InvalidInputError
from shared.model.fields import kind_of, printable, read_id
from shared.model.recipient_change import read_recipient_id
from shared.model.views import Page, View, paged

_m, _r, _b = topic_members.c, recipients.c, broadcasts.c
_CTID: sa.ColumnClause[Any] = sa.column("ctid")
_STEP = 5000
_NOT_IN_A_NAME = re.compile(r"/|^\.+$")

# One text, as asyncpg is slow to encode an array.
_ids = sa.func.string_to_array(sa.bindparam("ids", type_=sa.Text), "\n")
# The lock makes the deletion of a recipient wait, so that it finds this row.
_found = (
    sa.select(_r.client, sa.bindparam("topic", type_=sa.Text), _r.id)
    .where(_r.client == sa.bindparam("client"), _r.id == sa.any_(_ids))
    .order_by(_r.id)
    .with_for_update(read=True, key_share=True)
)
_added = insert(topic_members).from_select(["client", "topic", "recipient"], _found).on_conflict_do_nothing()
_ADD = Query(sa.select(sa.func.count()).select_from(_added.returning(_m.recipient).cte()))


class Topic(View):
    name: str
    members: int


def read_topic(value: Any, field: str) -> str:
    if not (name := read_id(value, field).lower()) or _NOT_IN_A_NAME.search(name):
        raise InvalidInputError.of(field, "must be a name with no `/`, such as `ticket:1042`")
    return name


def read_ids(raw: Any, field: str, most: int) -> list[str]:
    """Each once. One id may stand for an array of one."""
    if isinstance(raw, dict):
        raise InvalidInputError.of(field, f"must be an array of recipients' ids, not {kind_of(raw)}")
    if len(items := raw if isinstance(raw, list) else [raw]) > most:
        raise InvalidInputError.of(field, f"has more than {most:,} items")
    return list(
        dict.fromkeys(read_recipient_id(item, f"{field}[{index}]") for index, item in enumerate(items))
    )


def unknown_recipients(ids: Sequence[str], field: str) -> InvalidInputError:
    listed = ", ".join(f"`{printable(each)}`" for each in ids[:10])
    return InvalidInputError.of(field, f"there is no recipient {listed}{', and more' if ids[10:] else ''}")


class Topics(Store):
    """Names and ids must be clean."""

    async def add(self, client: str, topic: str, ids: Sequence[str]) -> int:
        """How many were not members yet. An id that is no recipient's is passed over."""
        [(count,)] = await self._database.run(
            _ADD, LONG_TIMEOUT, client=client, topic=topic, ids="\n".join(ids)
        )
        return int(count)

    async def remove(self, client: str, topic: str, ids: Sequence[str] | None = None) -> int:
        """Without `ids`, every member."""
        members = sa.select(_CTID).where(_m.client == client, _m.topic == topic, IS_MEMBER)
        members = members if ids is None else members.where(_is_among(_m.recipient, ids))
        removed, after = 0, ""
        while True:
            step = members.where(_m.recipient > after).order_by(_m.recipient).limit(_STEP).with_for_update()
            update = topic_members.update().where(among(_CTID, step)).values(removed_at=NOW)
            done = update.returning(_m.recipient).cte().c
            [(count, after)] = await self._database.run(
                sa.select(sa.func.count(), sa.func.max(done.recipient)), LONG_TIMEOUT
            )
            removed += count
            if count < _STEP:
                return int(removed)

    async def page(self, client: str, after: str, limit: int) -> Page[Topic]:
        query = sa.select(_m.topic, sa.func.count()).where(_m.client == client, _m.topic > after, IS_MEMBER)
        rows = await self._database.run(
            query.group_by(_m.topic).order_by(_m.topic).limit(limit + 1), LONG_TIMEOUT
        )
        return paged(rows, limit, lambda row: row[0], lambda row: Topic(name=row[0], members=row[1]))

    async def of_recipient(self, client: str, recipient_id: str) -> list[str]:
        query = sa.select(_m.topic).where(_m.recipient == recipient_id, _m.client == client, IS_MEMBER)
        return sorted(row[0] for row in await self._database.run(query))

    async def prune(self) -> None:
        """Deletes the past memberships that no broadcast needs."""
        is_open = ~_b.is_expanded & (_b.total.is_(None) | (_b.state != str(BroadcastState.CANCELLED)))
        open_ones = (
            sa.select(_b.client, _b.topics, _b.starts_at).where(is_open).cte().prefix_with("MATERIALIZED")
        )
        is_needed = sa.exists().where(
            open_ones.c.client == _m.client,
            _m.topic == sa.any_(open_ones.c.topics),
            open_ones.c.starts_at < _m.removed_at,
        )
        # The margin is for a broadcast that has started and is not committed yet.
        is_past = _m.removed_at < NOW - sa.literal_column("interval '1 minute'")
        past = sa.select(_CTID).select_from(topic_members).correlate(None)
        past = past.where(_m.removed_at < sa.literal_column("'infinity'"), is_past, ~is_needed)
        delete = topic_members.delete().where(among(_CTID, past.limit(_STEP))).returning(_m.recipient)
        while await self._count(delete) == _STEP:
            pass

    async def _count(self, changing: Any) -> int:
        query = sa.select(sa.func.count()).select_from(changing.cte())
        return int((await self._database.run(query, LONG_TIMEOUT))[0][0])


def _is_among(column: sa.ColumnElement[str], ids: Sequence[str]) -> sa.ColumnElement[bool]:
    return column == sa.any_(sa.literal(list(ids), sa.ARRAY(sa.Text)))
