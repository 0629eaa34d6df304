"""Each account's run of "no such address" replies, and whether it is too long to be credible."""

import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from shared.db.database import Store
from shared.db.query import NOW, Query, among, unnest
from shared.db.schema import refusals

MIN_ADDRESSES = 20
MIN_DOMAINS = 5
#: Bounds the cost of a long run at a few domains.
_LOOKED_AT = 1000
#: How long a doubted refusal can be confirmed by a second one. Well past the last retry, by default.
_KEPT_FOR = timedelta(days=1)

_r = refusals.c
_CTID: sa.ColumnClause[Any] = sa.column("ctid")


class RefusedAddress(NamedTuple):
    key: str
    claim: int
    contact: int
    account: str
    address_hash: str
    domain_hash: str


def _end_runs() -> sa.Update:
    success = unnest("successes", _r.account, _r.at).c
    run = sa.select(_CTID, _r.doubted).where(_r.account == success.account, _r.in_run, _r.at < success.at)
    ended = run.with_for_update(of=refusals, skip_locked=True).cte().c
    credible, doubted = (
        among(_CTID, sa.select(ended.ctid).where(c)) for c in (~ended.doubted, ended.doubted)
    )
    return (
        refusals.update().where(doubted).values(in_run=False).add_cte(refusals.delete().where(credible).cte())
    )


def _add() -> sa.Executable:
    new, identity = unnest("refused", *_r[RefusedAddress._fields]), _r["key", "contact", "account"]
    # A retry that is refused again, though other mail has gone through meanwhile, starts no new doubt.
    earlier = sa.select(_r.key).where(*(c == new.c[c.name] for c in identity), ~_r.in_run).offset(0).exists()
    add = insert(refusals).from_select(RefusedAddress._fields, new.select().where(~earlier))
    return add.on_conflict_do_nothing().returning(*identity)


def _doubt() -> sa.Select[Any]:
    in_run = (_r.account == sa.bindparam("of_account")) & _r.in_run
    latest = refusals.select().where(in_run).order_by(_r.at.desc()).limit(_LOOKED_AT).subquery().c
    addresses, domains = (sa.func.count(each.distinct()) for each in latest["address_hash", "domain_hash"])
    is_doubted = sa.func.bool_or(latest.doubted) | (addresses >= MIN_ADDRESSES) & (domains >= MIN_DOMAINS)
    verdict = sa.select(sa.select(is_doubted.is_(True)).cte())
    undoubted = sa.select(_CTID).where(in_run, ~_r.doubted, verdict.scalar_subquery())
    update = refusals.update().where(among(_CTID, undoubted.with_for_update(skip_locked=True)))
    return verdict.add_cte(update.values(doubted=True, due_at=NOW).cte())


_END_RUNS, _ADD, _DOUBT = Query(_end_runs()), Query(_add()), Query(_doubt())
_TIME = Query(sa.select(NOW))


class RefusalStore(Store):
    async def end_runs(self, accepted_at: Mapping[str, float]) -> None:
        """Takes, for each account, when it last accepted a message, on time.monotonic()."""
        # The database's clock is read first, so that a delay makes a success seem earlier. If it seemed later,
        # refusals that followed it would be forgotten, and their suppressions would stand.
        [(now,)] = await self._database.run(_TIME)
        successes = [
            (account, now - timedelta(seconds=time.monotonic() - at)) for account, at in accepted_at.items()
        ]
        await self._database.run(_END_RUNS, successes=successes)

    async def add(self, refused: Sequence[RefusedAddress]) -> list[bool]:
        """Whether each is credible."""
        added = set(await self._database.run(_ADD, refused=refused))
        # A statement of its own, so that it sees what other processes have added at the same moment.
        accounts = {account for _, _, account in added}
        doubted = {each for each in accounts if (await self._database.run(_DOUBT, of_account=each))[0][0]}
        return [
            not (each.account in doubted and (each.key, each.contact, each.account) in added)
            for each in refused
        ]

    async def delete_expired(self) -> None:
        await self._database.run(refusals.delete().where(~_r.in_run, _r.at < NOW - _KEPT_FOR))
