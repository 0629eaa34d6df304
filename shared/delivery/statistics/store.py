"""Running totals for alerts and the console, so that neither has to read the audit trail."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from shared.db.database import Store
from shared.db.query import NOW, Query, unnest
from shared.db.schema import attempts, channel_health, statistics
from shared.model.outcome import Result

KEPT_FOR = timedelta(days=2)
#: A channel that is seldom used may have no later success to clear its failures.
_RECENTLY = NOW - timedelta(hours=3)

_s, _h = statistics.c, channel_health.c


def _add_totals() -> sa.Insert:
    rows = unnest("totals", *_s[1:])
    ordered = sa.select(sa.func.date_trunc("minute", NOW), rows).order_by(*rows.c)
    add = insert(statistics).from_select(_s.keys(), ordered)
    sums = {name: _s[name] + add.excluded[name] for name in ("count", "total_ms")}
    return add.on_conflict_do_update(statistics.primary_key, set_=sums)


def _update_health() -> sa.Insert:
    flags = (sa.column(name, sa.Boolean) for name in ("sent", "refused"))
    c = unnest("channels", _h.channel, *flags, _h.failures, _h.key).c
    times = (sa.case((happened, NOW)) for happened in (c.sent, c.refused, c.failures > 0, c.failures > 0))
    ordered = sa.select(c.channel, *times, c.failures, c.key).order_by(c.channel)
    add = insert(channel_health).from_select(_h.keys(), ordered)
    new = add.excluded
    still_failing = new.sent_at.is_(None) & (_h.failed_at > _RECENTLY)
    merged: dict[str, Any] = {
        **{
            name: sa.func.coalesce(new[name], _h[name])
            for name in ("sent_at", "refused_at", "failed_at", "key")
        },
        "failing_since": sa.func.coalesce(sa.case((still_failing, _h.failing_since)), new.failing_since),
        "failures": new.failures + sa.case((still_failing, _h.failures), else_=0),
    }
    return add.on_conflict_do_update(channel_health.primary_key, set_=merged)


def _seconds_since(moment: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    return sa.func.date_part("epoch", NOW - moment)


def _health() -> sa.Select[*tuple[Any, ...]]:
    failed = sa.select(attempts.c.detail).filter_by(key=_h.key, channel=_h.channel, outcome=Result.TRANSIENT)
    return sa.select(
        _h.channel,
        sa.case((_h.failed_at > _RECENTLY, _h.failures), else_=0),
        sa.func.coalesce(_seconds_since(_h.failing_since), 0),
        sa.case((_h.refused_at > _RECENTLY, _seconds_since(_h.refused_at))),
        (_h.sent_at > _h.refused_at).is_(True),
        failed.order_by(attempts.c.at.desc()).limit(1).scalar_subquery(),
    ).order_by(_h.channel)


_ADD = Query(_update_health().add_cte(_add_totals().cte()))
_HEALTH = Query(_health())


class Total(NamedTuple):
    period: datetime | None  # its start; None for a channel's calls, which are summed over the whole span
    channel: str  # empty where `outcome` is a notification's final status
    outcome: str
    under_ms: int  # the calls took less than this, and at least half of it
    number: int
    total_ms: int


class ChannelHealth(NamedTuple):
    channel: str
    failures: int  # since its last success
    failing_for: float
    refused_ago: float | None
    sent_since_refusal: bool
    detail: str | None

    @property
    def refuses(self) -> bool:
        """Its provider has refused our credentials or set-up, and has accepted nothing since."""
        return self.refused_ago is not None and not self.sent_since_refusal


class Statistics(Store):
    async def add(self, totals: Collection[tuple[Any, ...]], channels: Collection[tuple[Any, ...]]) -> None:
        """A total has the columns of `statistics` after `minute`. A channel has those of its `unnest`."""
        await self._database.run(_ADD, totals=totals, channels=channels)

    async def channel_health(self) -> list[ChannelHealth]:
        return [ChannelHealth(*row) for row in await self._database.run(_HEALTH)]

    async def totals(self, span: timedelta, period: timedelta, client: str | None = None) -> list[Total]:
        start = sa.func.date_bin(period, _s.minute, datetime(2000, 1, 1, tzinfo=UTC))
        labels = (sa.case((_s.channel == "", start)).label("period"), _s.channel, _s.outcome, _s.under_ms)
        sums = (sa.cast(sa.func.sum(column), sa.BigInteger) for column in _s["count", "total_ms"])
        query = sa.select(*labels, *sums).where(_s.minute >= sa.func.date_trunc("minute", NOW - span))
        query = query if client is None else query.where(_s.client == client)
        return [Total(*row) for row in await self._database.run(query.group_by(*labels).order_by(*labels))]

    async def delete_expired(self) -> None:
        await self._database.run(statistics.delete().where(_s.minute < NOW - KEPT_FOR))
