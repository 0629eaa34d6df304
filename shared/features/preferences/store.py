"""The opt-outs of a person's addresses. A change causes a callback for each recipient that has the address."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY

from shared.db.batcher import Batcher
from shared.db.database import Database
from shared.db.query import Query, unnest
from shared.db.schema import callbacks, recipients, suppressions
from shared.features.preferences.switches import Entry, Person
from shared.features.recipients.store import PREFERENCES_CHANGED
from shared.features.suppressions.store import add_or_merge
from shared.model.suppression import Suppression

_s, _r = suppressions.c, recipients.c
#: `client || ''` keeps the planner on the address hash's index.
_OF_CLIENT = _s.client + "" == sa.bindparam("owner")


def _call_back(changed: sa.CTE, *conditions: sa.ColumnElement[bool]) -> sa.CTE:
    hashes = sa.func.array(sa.select(changed.c.address_hash).correlate(None).scalar_subquery())
    holds = (_r.client + "" == changed.c.client) & (changed.c.address_hash == sa.any_(_r.address_hashes))
    holders = sa.select(_r.client, _r.id).where(_r.address_hashes.overlap(hashes), holds, *conditions)
    each = holders.distinct().subquery().c
    detail = sa.func.jsonb_build_object("recipient", each.id)
    events = sa.select(sa.func.gen_random_uuid(), each.client, sa.literal(PREFERENCES_CHANGED), detail)
    return callbacks.insert().from_select(["key", "client", "event", "detail"], events).cte()


def _add() -> sa.Select[*tuple[Any, ...]]:
    is_new = sa.literal_column("xmax = 0", sa.Boolean).label("is_new")
    stored = add_or_merge().returning(_s.address_hash, _s.client, _s.category, is_new).cte()
    new = sa.select(*stored.c["address_hash", "client", "category"]).where(stored.c.is_new)
    return new.add_cte(_call_back(stored, stored.c.is_new))


def _lift() -> sa.Select[*tuple[Any, ...]]:
    wanted = unnest("wanted", _s.category, _s.address_hash)
    delete = suppressions.delete().where(
        _s.address_hash == wanted.c.address_hash, _s.category == wanted.c.category, _OF_CLIENT
    )
    lifted = delete.returning(_s.address_hash, _s.client, _s.category).cte()
    events = _call_back(lifted, _r.id != sa.bindparam("spared"))
    return sa.select(lifted.c.category, lifted.c.address_hash).add_cte(events)


_ADD, _LIFT = Query(_add()), Query(_lift())
_READ = Query(
    sa.select(_s.category, _s.address_hash).where(
        _s.address_hash == sa.any_(sa.bindparam("hashes", type_=ARRAY(sa.Uuid))), _OF_CLIENT
    )
)
_identity = attrgetter("address_hash", "client", "category")


class OptOutStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        #: Whether it is new.
        self.add = Batcher(self._add, database.batch_size, _identity).submit

    async def entries(self, person: Person) -> set[Entry]:
        hashes = [contact.hash for contact in person.contacts]
        return set(_entries(await self._database.run(_READ, hashes=hashes, owner=person.client)))

    async def lift(self, client: str, entries: Sequence[Entry], spared: str) -> list[Entry]:
        """Returns those that existed. The recipient whose id is `spared` gets no callback."""
        return _entries(await self._database.run(_LIFT, wanted=entries, owner=client, spared=spared))

    async def _add(self, added: list[Suppression]) -> list[bool]:
        new = {(_hex(hashed), *rest) for hashed, *rest in await self._database.run(_ADD, added=added)}
        return [_identity(each) in new for each in added]


def _entries(rows: Sequence[Any]) -> list[Entry]:
    return [Entry(category, _hex(hashed)) for category, hashed in rows]


def _hex(uuid: str) -> str:
    return uuid.replace("-", "")
