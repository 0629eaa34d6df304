"""The outbox. A row's `due_at` is its entry: the time at which its queue message has to be published."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import NamedTuple

import sqlalchemy as sa

from shared.db.batcher import MAX_BATCH_BYTES, Batcher
from shared.db.database import LONG_TIMEOUT, Database
from shared.db.schema import notifications, states
from shared.db.statement import Statement
from shared.lifecycle import sql
from shared.lifecycle.flow import Flow, read_flow
from shared.lifecycle.sql import CLAIMED, PARKED, QUEUED, READY, RETRYING, SCHEDULED
from shared.lifecycle.states import UNFINISHED
from shared.model.keys import Key
from shared.model.messages import QueueMessage
from shared.model.outcome import Result

#: How long a publisher has for its confirm before the same entry is published again.
PUBLISH_GRACE = 5.0


class Postponement(NamedTuple):
    key: Key
    epoch: int
    delay: float
    #: The count of a message that is back from its retry queue. If it is the row's, the retry's time has come.
    retried: int | None = None


class Published(NamedTuple):
    key: Key
    version: int


class Overdue(NamedTuple):
    entries: int
    oldest_seconds: float
    by_lane: Mapping[str, int] = {}


class _Quota(NamedTuple):
    flow: Flow
    wanted: int


class Release(NamedTuple):
    waits_for: str
    flow: Flow
    wanted: int
    newest_first: bool = False


#: A flow's waiting rows are counted up to this. Past it, the length is given as infinite.
_COUNTED = 16

#: Each flow's first entry. It skips from one flow to the next in the index, and reads no other row.
FIRST_ENTRIES = """
WITH RECURSIVE first_entries AS (
    (SELECT flow, due_at FROM states WHERE due_at IS NOT NULL ORDER BY flow, due_at LIMIT 1)
    UNION ALL
    SELECT next.* FROM first_entries f, LATERAL (
        SELECT flow, due_at FROM states WHERE due_at IS NOT NULL AND flow > f.flow ORDER BY flow, due_at LIMIT 1
    ) next
)"""

_DUE_FLOWS = f"""{FIRST_ENTRIES}
SELECT flow, date_part('epoch', now() - due_at) AS age, (
    SELECT count(*) FROM (SELECT FROM states WHERE flow = f.flow AND due_at BETWEEN f.due_at AND now() LIMIT $1) due
) FROM first_entries f WHERE due_at <= now()
"""

_UNRELEASED = f"phase = {PARKED} AND coalesce(due_at > now(), true)"
_PARKED_FLOWS = f"""
WITH RECURSIVE lines AS (
    SELECT first.*, high FROM unnest($1::text[], $2::text[]) AS ranges (low, high), LATERAL (
        SELECT waits_for, flow FROM states WHERE phase = {PARKED} AND waits_for BETWEEN low AND high
        ORDER BY waits_for, flow LIMIT 1
    ) first
    UNION ALL
    SELECT next.*, high FROM lines l, LATERAL (
        SELECT waits_for, flow FROM states
        WHERE phase = {PARKED} AND (waits_for, flow) > (l.waits_for, l.flow) AND waits_for <= high
        ORDER BY waits_for, flow LIMIT 1
    ) next
)
SELECT waits_for, flow, (SELECT count(*) FROM (
    SELECT FROM states WHERE {_UNRELEASED} AND waits_for = l.waits_for AND flow = l.flow LIMIT {_COUNTED}
) parked) FROM lines l
"""

# Taking a claimed row revokes the claim: its lease has run out.
_TAKE = Statement(
    f"""
WITH locked AS (
    SELECT s.* FROM @quotas, LATERAL (
        SELECT key, phase FROM states WHERE flow = quotas.flow AND due_at <= now()
        ORDER BY due_at LIMIT quotas.wanted FOR NO KEY UPDATE SKIP LOCKED
    ) s
), due AS (
    SELECT key, phase = {CLAIMED} AS has_crashed, bytes_before FROM (
        SELECT key, phase, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS bytes_before
        FROM locked, LATERAL (SELECT octet_length(body) AS size FROM notifications WHERE key = locked.key LIMIT 1) n
    ) sized WHERE bytes_before < {MAX_BATCH_BYTES}
), taken AS (
    UPDATE states s SET {sql.move_to(READY, f"CASE status WHEN {SCHEDULED} THEN {QUEUED} ELSE status END")},
        due_at = {sql.after(str(PUBLISH_GRACE))}, crashes = crashes + has_crashed::int,
        updated_at = CASE WHEN has_crashed THEN now() ELSE updated_at END
    FROM due WHERE s.key = due.key
    RETURNING s.key, s.version, s.epoch, s.retry_count, bytes_before
), noted AS (
    INSERT INTO events (key, kind, detail) SELECT key, 'claim-expired', '{{}}' FROM due WHERE has_crashed
)
SELECT key::text, version, epoch, retry_count, n.* FROM taken, LATERAL (
    SELECT lane, id, correlation_id, traceparent, convert_to(body, 'UTF8') FROM notifications
    WHERE key = taken.key LIMIT 1
) n ORDER BY bytes_before
""",
    quotas=_Quota,
)

# A locked row is in a transition, which replaces its entry anyway.
_CLEAR = Statement(
    """
UPDATE states SET due_at = NULL WHERE key = ANY(ARRAY(
    SELECT s.key FROM @confirmed, LATERAL (
        SELECT key FROM states WHERE key = confirmed.key AND version = confirmed.version
        FOR NO KEY UPDATE SKIP LOCKED
    ) s
))
""",
    confirmed=Published,
)

_POSTPONE = Statement(
    f"""
WITH locked AS (
    SELECT key, epoch, phase FROM states WHERE key = ANY(@asked.key) ORDER BY key FOR NO KEY UPDATE
)
UPDATE states s SET {sql.move_to(PARKED)}, waits_for = NULL,
    due_at = greatest(CASE WHEN retry_count IS DISTINCT FROM retried THEN retry_at END, {sql.after("delay")})
FROM locked l JOIN @asked USING (key, epoch) WHERE s.key = l.key AND l.phase = {READY}
""",
    asked=Postponement,
)

_LINE = f"""
    SELECT key FROM states WHERE {{}} AND {_UNRELEASED} AND waits_for = r.waits_for AND flow = r.flow
    ORDER BY key {{}} LIMIT r.wanted FOR NO KEY UPDATE SKIP LOCKED"""

# They have been through their flow's line once, so they go to its front.
_RELEASE = Statement(
    f"""
WITH released AS MATERIALIZED (
    SELECT key, front FROM (SELECT * FROM @releases) r, LATERAL (
        SELECT least(now(), min(due_at) - interval '1 microsecond') AS front FROM states WHERE flow = r.flow
    ) f, LATERAL (
        SELECT * FROM ({_LINE.format("NOT newest_first", "ASC")}) oldest
        UNION ALL SELECT * FROM ({_LINE.format("newest_first", "DESC")}) newest
    ) parked
    WHERE NOT EXISTS (SELECT FROM pauses WHERE destination = r.waits_for AND until > now())
)
UPDATE states s SET due_at = front FROM released WHERE s.key = released.key
""",
    releases=Release,
)

#: Each has an index of its own.
_MAY_RETRY = (f"status = {RETRYING}", sql.ESCALATING)
_UNDER_WAY = (f"status = {QUEUED}", *_MAY_RETRY)

# A retry keeps its time, and a claimed or parked row is in the outbox already.
_REQUEUE = f"""
WITH page AS (
    SELECT key, phase FROM states WHERE key > $1::uuid AND {{which}} ORDER BY key LIMIT $2 FOR NO KEY UPDATE
), requeued AS (
    UPDATE states s SET version = version + 1, due_at = greatest(now(), retry_at)
    FROM page WHERE s.key = page.key AND page.phase = {READY}
)
SELECT key::text, true FROM page
"""

# The message that still waits in its retry queue finds the row sent, or a try ahead, when it comes back.
_RETRY_NOW = f"""
WITH page AS (
    SELECT key, retry_at IS NOT NULL AND phase <> {CLAIMED} AND ($3::text IS NULL OR EXISTS (
        SELECT FROM attempts a
        WHERE a.key = s.key AND a.channel = $3 AND a.outcome = '{Result.TRANSIENT}'
          AND a.epoch = s.epoch AND a.try_number = s.try_number - 1 AND ($4::text IS NULL OR a.circuit = $4)
        OFFSET 0
    )) AS chosen
    FROM states s WHERE key > $1::uuid AND {{which}} ORDER BY key LIMIT $2 FOR NO KEY UPDATE
), requeued AS (
    UPDATE states s SET version = version + 1, due_at = now(), retry_at = NULL
    FROM page WHERE s.key = page.key AND chosen
), noted AS (
    INSERT INTO events (key, kind, detail)
    SELECT key, CASE WHEN $4 IS NULL THEN 'released' ELSE 'outage-ended' END, jsonb_build_object()
    FROM page WHERE chosen
)
SELECT key::text, chosen FROM page
"""


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database
        #: Parks an unclaimed row, so that its queue message can be acked.
        self.postpone = Batcher(self._postpone, database.batch_size, attrgetter("key")).submit

    async def due_flows(self) -> dict[Flow, float]:
        """How many entries of each flow are due."""
        rows = await self._database.fetch(_DUE_FLOWS, _COUNTED)
        return {read_flow(flow): _length(count) for flow, _, count in rows}

    async def overdue(self, count_up_to: int) -> Overdue:
        """The entries that are due, and that no publisher has taken yet. Each flow is counted up to that many."""
        rows = await self._database.fetch(_DUE_FLOWS, count_up_to)
        lanes: dict[str, int] = defaultdict(int)
        for flow, _, count in rows:
            lanes[read_flow(flow).lane] += count
        return Overdue(sum(lanes.values()), max((age for _, age, _ in rows), default=0.0), lanes)

    async def take(self, counts: Mapping[Flow, int]) -> list[QueueMessage]:
        """Up to so many of each flow. Short flows come first, since a batch ends at a number of bytes."""
        quotas = sorted(counts.items(), key=itemgetter(1))
        return [QueueMessage(*row) for row in await self._database.fetch(*_TAKE(quotas=quotas))]

    async def clear(self, confirmed: Sequence[Published]) -> None:
        """Clears each entry only if that version is still the row's."""
        # In pieces, since a claim waits for the statement that has locked its row.
        size = self._database.batch_size
        for start in range(0, len(confirmed), size):
            await self._database.fetch(*_CLEAR(confirmed=confirmed[start : start + size]))

    async def parked_flows(
        self, names: Sequence[str], prefixes: Sequence[str]
    ) -> dict[str, dict[Flow, float]]:
        """For each of these things that rows wait for, how many of each flow do."""
        highs = [*names, *(f"{prefix}\U0010ffff" for prefix in prefixes)]
        waiting: dict[str, dict[Flow, float]] = defaultdict(dict)
        for name, flow, count in await self._database.fetch(_PARKED_FLOWS, [*names, *prefixes], highs):
            if count:
                waiting[name][read_flow(flow)] = _length(count)
        return waiting

    async def release(self, releases: Sequence[Release]) -> None:
        """Makes parked rows due."""
        await self._database.fetch(*_RELEASE(releases=releases))

    async def requeue_unfinished(self) -> int:
        """Puts every unfinished notification back in the outbox, and counts them."""
        return sum([await self._database.in_pages(_REQUEUE.format(which=each)) for each in _UNDER_WAY])

    async def retry_now(self, channel: str | None, circuit: str | None = None) -> int:
        """With `circuit`, only the retries that its outage caused."""
        statements = (_RETRY_NOW.format(which=each) for each in _MAY_RETRY)
        return sum([await self._database.in_pages(each, channel, circuit) for each in statements])

    async def count_parked(self, count_up_to: int) -> int:
        """The rows that wait for a rate limit, a destination, a circuit breaker or a worker's capacity."""
        is_parked = states.c.phase == sa.literal_column(PARKED)
        parked = sa.select(states.c.waits_for).where(is_parked, states.c.waits_for < sql.QUIET_HOURS)
        query = sa.select(sa.func.count()).select_from(parked.limit(count_up_to).subquery())
        return int((await self._database.run(query))[0][0])

    async def lanes_in_use(self) -> list[str]:
        lane = notifications.c.lane
        is_live = sa.or_(states.c.status.in_(UNFINISHED), sa.text(sql.ESCALATING))
        query = sa.select(lane).distinct().where(states.c.key == notifications.c.key, is_live)
        return [row[0] for row in await self._database.run(query.order_by(lane), LONG_TIMEOUT)]

    async def _postpone(self, asked: list[Postponement]) -> list[None]:
        await self._database.fetch(*_POSTPONE(asked=asked))
        return [None] * len(asked)


def _length(count: int) -> float:
    return count if count < _COUNTED else math.inf
