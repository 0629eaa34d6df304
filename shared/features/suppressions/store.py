"""Contacts that a client must not write to, at all or in one category."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import starmap
from operator import attrgetter
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB, array, insert

from shared.db.batcher import Batcher
from shared.db.database import LONG_TIMEOUT, STATEMENT_TIMEOUT, Database
from shared.db.query import Query, among, unnest
from shared.db.schema import categories, suppressions
from shared.model.keys import first_key_at
from shared.model.recipient import EVERY_CATEGORY
from shared.model.suppression import Suppression, SuppressionReason

#: Past this, the oldest notes on an entry are cut off.
MAX_DETAIL_LENGTH = 2000
#: Many batches' worth: just after a burst of entries, stale statistics make each search sort them all.
_IDS_PER_SEARCH = 10_000

_s = suppressions.c
#: Without dashes, as `hash_address` writes it.
_HEX_HASH = sa.func.replace(sa.cast(_s.address_hash, sa.Text), "-", "")
COLUMNS = [_HEX_HASH if name == "address_hash" else _s[name] for name in Suppression._fields]


def add_or_merge() -> sa.Insert:
    """Of the entries that are passed as `added`."""
    rows = unnest("added", *_s[Suppression._fields])
    ordered = rows.select().order_by(rows.c.address_hash, rows.c.client, rows.c.category)
    add = insert(suppressions).from_select(Suppression._fields, ordered)
    new, reasons = add.excluded, array(map(str, SuppressionReason))
    is_stronger = sa.func.array_position(reasons, new.reason) > sa.func.array_position(reasons, _s.reason)
    # A stronger reason takes a new id, so that a lift aimed at the weaker entry, by id or by time, misses it.
    merged = {name: sa.case((is_stronger, new[name]), else_=_s[name]) for name in ("id", "reason")}
    is_known = sa.func.strpos("; " + _s.detail + "; ", "; " + new.detail + "; ") > 0
    adds_nothing = (new.reason == SuppressionReason.DEAD_CONTACT) | (new.detail == "") | is_known
    notes = sa.func.concat_ws("; ", new.detail, sa.func.nullif(_s.detail, ""))
    merged["detail"] = sa.case((adds_nothing, _s.detail), else_=sa.func.left(notes, MAX_DETAIL_LENGTH))
    return add.on_conflict_do_update(suppressions.primary_key, set_=merged)


def in_effect(address_hashes: Any, client: Any, category: Any = "") -> sa.ColumnElement[bool]:
    """The entries that stop a send. `client || ''` keeps the planner on the address hash's index."""
    of_client = _s.client + "" == client
    is_required = sa.exists().where(
        categories.c.client == client,
        categories.c.name == category,
        sa.cast(categories.c.body, JSONB).has_key("required"),
    )
    applies = (_s.category == "") | _s.category.in_(
        [EVERY_CATEGORY, category]
    ) & ~is_required.correlate_except(categories)
    return sa.and_(_s.address_hash == sa.any_(address_hashes), of_client, applies)


_ADD = Query(add_or_merge().returning(*COLUMNS))
_FOR_EVERYTHING = Query(
    sa.select(*COLUMNS).where(in_effect(sa.bindparam("hashes"), sa.bindparam("client")), _s.category == "")
)


class SuppressionFilter(NamedTuple):
    client: str | None = None
    id: str | None = None
    address_hashes: Sequence[str] = ()
    category: str | tuple[str, ...] | None = None
    reason: SuppressionReason | None = None
    domain: str | None = None  # of an email address or a URL, in lower-case ASCII
    since: datetime | None = None
    until: datetime | None = None
    without_unsubscribes: bool = False


_identity = attrgetter("address_hash", "client", "category")


class SuppressionStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        #: The entry as it is stored, merged with any that the contact already had in that category.
        self.add = Batcher(self._add, database.batch_size, _identity).submit

    async def page(self, wanted: SuppressionFilter, before: str | None, limit: int) -> list[Suppression]:
        """Newest first."""
        return list(starmap(Suppression, await self._newest(Suppression._fields, wanted, before, limit)))

    async def count(self, wanted: SuppressionFilter) -> Counter[SuppressionReason]:
        query = sa.select(_s.reason, sa.func.count()).where(*_conditions(wanted)).group_by(_s.reason)
        rows = await self._database.run(query, LONG_TIMEOUT)
        return Counter({SuppressionReason(reason): count for reason, count in rows})

    async def for_everything(self, client: str, hashes: Sequence[str]) -> list[Suppression]:
        rows = await self._database.run(_FOR_EVERYTHING, hashes=hashes, client=client)
        return list(starmap(Suppression, rows))

    async def lift(self, wanted: SuppressionFilter) -> int:
        """In short commits, newest first, so an entry that is added or gets a stronger reason meanwhile stays."""
        lifted, before, size = 0, None, self._database.batch_size
        while True:
            ids = [row[0] for row in await self._newest(["id"], wanted, before, _IDS_PER_SEARCH)]
            for start in range(0, len(ids), size):
                lifted += await self._delete(ids[start : start + size])
            if len(ids) < _IDS_PER_SEARCH:
                return lifted
            before = ids[-1]

    async def _newest(
        self, names: Sequence[str], wanted: SuppressionFilter, before: str | None, limit: int
    ) -> list[Any]:
        query = sa.select(*_s[*names]).where(*_conditions(wanted))
        query = (query.where(_s.id < before) if before else query).order_by(_s.id.desc()).limit(limit)
        # No index covers these two, so finding a rare value reads all of a client's entries.
        timeout = LONG_TIMEOUT if wanted.reason or wanted.domain else STATEMENT_TIMEOUT
        return await self._database.run(query, timeout)

    async def _delete(self, ids: list[str]) -> int:
        chosen = sa.select(_s.id).where(_s.id == sa.any_(sa.literal(ids)))
        # In the order in which adding locks them, so that the two cannot deadlock.
        locked = chosen.order_by(*suppressions.primary_key).with_for_update()
        delete = suppressions.delete().where(among(_s.id, locked))
        return len(await self._database.run(delete.returning(_s.id)))

    async def _add(self, added: list[Suppression]) -> list[Suppression]:
        rows = await self._database.run(_ADD, added=added)
        stored = {_identity(entry): entry for entry in starmap(Suppression, rows)}
        return [stored[_identity(each)] for each in added]


def _conditions(wanted: SuppressionFilter) -> Iterator[sa.ColumnElement[bool]]:
    for column, value in ((_s.client, wanted.client), (_s.id, wanted.id), (_s.reason, wanted.reason)):
        if value is not None:
            yield column == value
    if wanted.address_hashes:
        yield _s.address_hash.in_(wanted.address_hashes)
    if wanted.category is not None:
        yield _s.category.in_([wanted.category] if isinstance(wanted.category, str) else wanted.category)
    if wanted.domain is not None:
        yield _s.address.regexp_match(rf"^(.+@|https?://){re.escape(wanted.domain)}\.?(:[0-9]+)?(/[^@]*)?$")
    if wanted.since:
        yield _s.id >= first_key_at(wanted.since)
    if wanted.until:
        yield _s.id < first_key_at(wanted.until)
    if wanted.without_unsubscribes:
        yield _s.reason != SuppressionReason.UNSUBSCRIBED
