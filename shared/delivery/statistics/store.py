"""Running totals for alerts and the console, so that neither has to read the audit trail."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from shared.db.batcher import columns
from shared.db.database import Database
from shared.lifecycle.records import Priority

KEPT_FOR = timedelta(days=2)

#: A channel that is seldom used may have no later success to clear its failures.
_RECENTLY = "now() - interval '3 hours'"
_RUN_GOES_ON = f"excluded.sent_at IS NULL AND h.failed_at > {_RECENTLY}"

_ADD = f"""
WITH tallied AS (
    INSERT INTO statistics AS t (minute, client, channel, outcome, under_ms, count, total_ms)
    SELECT date_trunc('minute', now()), *
    FROM unnest($1::text[], $2::text[], $3::text[], $4::int[], $5::bigint[], $6::bigint[]) ORDER BY 2, 3, 4, 5
    ON CONFLICT (minute, client, channel, outcome, under_ms) DO UPDATE
    SET count = t.count + excluded.count, total_ms = t.total_ms + excluded.total_ms
)
INSERT INTO channel_health AS h (channel, sent_at, refused_at, failing_since, failed_at, failures, key)
SELECT channel, CASE WHEN sent THEN now() END, CASE WHEN refused THEN now() END,
       CASE WHEN failures > 0 THEN now() END, CASE WHEN failures > 0 THEN now() END, failures, key
FROM unnest($7::text[], $8::bool[], $9::bool[], $10::bigint[], $11::uuid[])
     AS n (channel, sent, refused, failures, key)
ORDER BY channel
ON CONFLICT (channel) DO UPDATE SET
    sent_at = coalesce(excluded.sent_at, h.sent_at),
    refused_at = coalesce(excluded.refused_at, h.refused_at),
    failing_since = coalesce(CASE WHEN {_RUN_GOES_ON} THEN h.failing_since END, excluded.failing_since),
    failed_at = coalesce(excluded.failed_at, h.failed_at),
    failures = excluded.failures + CASE WHEN {_RUN_GOES_ON} THEN h.failures ELSE 0 END,
    key = coalesce(excluded.key, h.key)
"""

_HEALTH = f"""
SELECT channel, CASE WHEN failed_at > {_RECENTLY} THEN failures ELSE 0 END,
       coalesce(date_part('epoch', now() - failing_since), 0),
       CASE WHEN refused_at > {_RECENTLY} THEN date_part('epoch', now() - refused_at) END,
       coalesce(sent_at > refused_at, false),
       (
           SELECT detail FROM attempts WHERE key = h.key AND channel = h.channel AND outcome = 'transient'
           ORDER BY at DESC LIMIT 1
       )
FROM channel_health h ORDER BY channel
"""

_TALLIES = """
SELECT CASE WHEN channel = '' THEN date_bin($3::interval, minute, timestamptz '2000-01-01 00:00Z') END,
       channel, outcome, under_ms, sum(count)::bigint, sum(total_ms)::bigint
FROM statistics WHERE minute >= date_trunc('minute', now() - $1::interval) AND coalesce(client = $2, true)
GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4
"""

_OUTBOX = f"""
SELECT count(*), coalesce(date_part('epoch', now() - min(due_at)), 0) FROM (
    SELECT due_at FROM generate_series({min(Priority)}, {max(Priority)}) AS rank, LATERAL (
        SELECT due_at FROM states WHERE priority = rank AND due_at <= now() ORDER BY due_at LIMIT $1
    ) due
) overdue
"""

_FORGET = "DELETE FROM statistics WHERE minute < now() - $1::interval"


class Tally(NamedTuple):
    period: (
        datetime | None
    )  # its start, for a final status; None for a channel's calls, which are summed whole
    channel: str  # empty where `outcome` is a notification's final status
    outcome: str
    under_ms: int  # the calls took less than this, and at least half of it
    number: int
    total_ms: int


class ChannelNews(NamedTuple):
    channel: str
    sent: bool
    refused: bool
    failures: int  # since its last success
    key: str | None  # of the notification that failed last


class ChannelHealth(NamedTuple):
    channel: str
    failures: int  # since its last success
    failing_for: float
    refused_ago: float | None
    sent_since_refusal: bool
    detail: str | None


class Overdue(NamedTuple):
    marks: int
    oldest_seconds: float


class Statistics:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(
        self, tallies: Iterable[tuple[str, str, str, int, int, int]], news: Sequence[ChannelNews]
    ) -> None:
        await self._database.fetch(_ADD, *columns(tallies, 6), *columns(news, len(ChannelNews._fields)))

    async def channel_health(self) -> list[ChannelHealth]:
        return [ChannelHealth(*row) for row in await self._database.fetch(_HEALTH)]

    async def tallies(self, span: timedelta, period: timedelta, client: str | None = None) -> list[Tally]:
        return [Tally(*row) for row in await self._database.fetch(_TALLIES, span, client, period)]

    async def overdue(self, count_up_to: int) -> Overdue:
        """Outbox marks that are due and not yet taken by a relay."""
        [row] = await self._database.fetch(_OUTBOX, count_up_to)
        return Overdue(*row)

    async def delete_expired(self) -> None:
        await self._database.fetch(_FORGET, KEPT_FOR)
