"""Claims rows for sending, keeps their leases alive, and commits what came of them.

Statements that change several rows lock them in key order first, so that no two can deadlock.
"""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum
from operator import attrgetter
from typing import NamedTuple

from shared.db.batcher import MAX_BATCH_BYTES, Batcher, columns
from shared.db.database import Database
from shared.features.suppressions.store import SUPPRESSED_HASHES, Suppression, add_statement
from shared.lifecycle.records import Attempt, Claim, Transition
from shared.lifecycle.states import Status
from shared.model.notification import NewerFormatError, Notification

#: In bytes, for one notification.
SMALL_ATTACHMENTS = 32 * 1024

_CLAIM = f"""
WITH locked AS (
    SELECT key, phase, epoch, try_number, crashes, expires_at FROM states
    WHERE key = ANY($1::uuid[]) ORDER BY key FOR NO KEY UPDATE
), judged AS (
    SELECT key, retry_count, CASE
        WHEN phase <> 'ready' OR l.epoch <> bid.epoch OR expires_at <= now() THEN 'spare'
        WHEN retry_count < try_number THEN 'behind'
        WHEN crashes > max_crashes THEN 'suspect'
    END AS refusal
    FROM locked l
    JOIN unnest($1, $2::int[], $3::int[], $4::int[]) AS bid (key, epoch, retry_count, max_crashes) USING (key)
), won AS (
    UPDATE states s SET
        phase = 'claimed', version = version + 1, claims = claims + 1,
        try_number = j.retry_count, retry_count = j.retry_count, retry_at = NULL,
        held_seconds = held_seconds + coalesce(date_part('epoch', now() - held_since), 0), held_since = NULL,
        due_at = now() + $5::float8 * interval '1 second'
    FROM judged j WHERE s.key = j.key AND j.refusal IS NULL
    RETURNING s.*
)
SELECT key::text, NULL, version, claims, epoch, try_number, status, priority, crashes, held_seconds, waits_for,
       date_part('epoch', expires_at - now()), n.*
FROM won, LATERAL (
    SELECT client, traceparent, body, format, {SUPPRESSED_HASHES} FROM notifications n WHERE key = won.key LIMIT 1
) n
UNION ALL
SELECT key::text, refusal, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL
FROM judged WHERE refusal IS NOT NULL
"""

_RENEW = """
WITH locked AS (
    SELECT key, version FROM states WHERE key = ANY($1::uuid[]) ORDER BY key FOR NO KEY UPDATE
)
UPDATE states s SET due_at = now() + $3::float8 * interval '1 second'
FROM locked JOIN unnest($1, $2::int[]) AS held (key, version) USING (key, version)
WHERE s.key = locked.key
RETURNING s.key::text, s.version
"""

# A `sent` wins even when its claim was lost, and takes back a dead letter written in the meantime.
_COMMIT = f"""
WITH audited AS (
    INSERT INTO attempts (
        key, claim, contact, part, parts, epoch, try_number, at, channel, outcome, detail, provider_id, duration_ms,
        may_have_arrived
    )
    SELECT * FROM unnest(
        $16::uuid[], $17::int[], $18::int[], $19::int[], $20::int[], $21::int[], $22::int[],
        $23::timestamptz[], $24::text[], $25::text[], $26::text[], $27::text[], $28::int[], $29::bool[]
    )
    ON CONFLICT DO NOTHING
), suppressed AS ({add_statement(30)}), locked AS (
    SELECT key, version, status, waits_for FROM states
    WHERE key = ANY($1::uuid[]) ORDER BY key FOR NO KEY UPDATE
), allowed AS MATERIALIZED (
    SELECT c.*, l.status AS old_status, l.waits_for AS old_waits_for
    FROM locked l JOIN unnest(
        $1, $2::int[], $3::text[], $4::text[], $5::int[], $6::int[], $7::float8[], $8::text[], $9::float8[],
        $10::bool[], $11::text[], $12::text[], $13::text[], $14::uuid[], $15::text[]
    ) AS c (
        key, version, status, phase, try_number, crashes, due_in, waits_for, held_seconds,
        held_by_destination, channel, error, dead_reason, letter_id, destination
    ) USING (key)
    WHERE l.version = c.version OR (c.status = 'sent' AND l.status <> 'sent')
), settled AS (
    UPDATE states s SET
        status = a.status, phase = a.phase, version = s.version + 1, try_number = a.try_number,
        crashes = a.crashes, due_at = now() + a.due_in * interval '1 second', waits_for = a.waits_for,
        held_seconds = a.held_seconds, held_since = CASE WHEN a.held_by_destination THEN now() END,
        channel = a.channel, destination = a.destination, error = a.error, retry_at = NULL, updated_at = now()
    FROM allowed a WHERE s.key = a.key
), buried AS (
    INSERT INTO dead_letters (id, key, reason, channel, destination, error, retry_count, lane, client, message_id)
    SELECT letter_id, key, dead_reason, channel, destination, error, try_number, n.*
    FROM allowed a, LATERAL (SELECT lane, client, id FROM notifications WHERE key = a.key LIMIT 1) n
    WHERE dead_reason IS NOT NULL
), revived AS (
    DELETE FROM dead_letters WHERE key = ANY(ARRAY(SELECT key FROM allowed WHERE old_status = 'failed'))
), noted AS (
    INSERT INTO events (key, kind, detail)
    SELECT key, 'dead', jsonb_build_object('reason', dead_reason) FROM allowed WHERE dead_reason IS NOT NULL
    UNION ALL
    SELECT key, 'waiting', jsonb_build_object('for', waits_for) FROM allowed
    WHERE waits_for IS NOT NULL AND waits_for IS DISTINCT FROM old_waits_for
)
SELECT key::text FROM allowed
"""

_HISTORY = f"""
SELECT key::text, {", ".join(Attempt._fields[1:])} FROM attempts
WHERE key = ANY($1::uuid[]) AND outcome <> 'throttled' ORDER BY claim, at
"""

_ATTACHMENTS = "SELECT key::text, content FROM attachments WHERE key = ANY($1::uuid[]) ORDER BY position"

_POSTPONE = """
WITH locked AS (
    SELECT key, epoch, phase, retry_at FROM states
    WHERE key = ANY($1::uuid[]) ORDER BY key FOR NO KEY UPDATE
)
UPDATE states s SET
    phase = 'parked', version = version + 1, waits_for = NULL,
    due_at = greatest(l.retry_at, now() + p.delay * interval '1 second')
FROM locked l JOIN unnest($1, $2::int[], $3::float8[]) AS p (key, epoch, delay) USING (key, epoch)
WHERE s.key = l.key AND l.phase = 'ready'
"""


class Refusal(StrEnum):
    STALE = "spare"  # the row is finished, gone, replayed, expired, or looked after by a claim or the outbox
    BEHIND = "behind"  # this try has been made, but this may be the only copy that can fetch the next
    SUSPECT = "suspect"  # more claims on it have expired than the bid allows


class ClaimRequest(NamedTuple):
    key: str
    epoch: int
    retry_count: int
    max_crashes: int
    size: int = 0  # of the body that a claim will bring back


class Postponement(NamedTuple):
    key: str
    epoch: int
    delay: float


class Commit(NamedTuple):
    key: str
    attempts: Sequence[Attempt]
    settlement: Transition | None = None
    dead_contacts: Sequence[Suppression] = ()


class Claims:
    def __init__(self, database: Database, lease: float) -> None:
        self.lease = lease
        self._database = database
        size = database.batch_size
        self.claim = Batcher(self._claim, size, attrgetter("key"), attrgetter("size")).submit
        #: Attempts are always recorded. True if the settlement was applied too, False if it came too late.
        self.commit = Batcher(self._commit, size, attrgetter("key")).submit
        self.history = Batcher(self._history, size).submit
        self.small_attachments = Batcher(self._attachments, MAX_BATCH_BYTES // SMALL_ATTACHMENTS).submit
        #: Hands an unclaimed row to the outbox, so that its copy can be acked.
        self.postpone = Batcher(self._postpone, size, attrgetter("key")).submit

    async def renew(self, claims: Sequence[Claim]) -> None:
        deadline = time.monotonic() + self.lease
        held = {(claim.key, claim.version): claim for claim in claims}
        for key, version in await self._database.fetch(_RENEW, *columns(held, 2), self.lease):
            held[key, version].deadline = deadline

    async def attachments(self, key: str) -> list[bytes]:
        [contents] = await self._attachments([key])
        return contents

    async def _claim(self, bids: list[ClaimRequest]) -> list[Claim | Refusal]:
        # Taken before the statement, so that the local deadline never outlasts the stored one.
        started = time.monotonic()
        results: dict[str, Claim | Refusal] = {}
        for row in await self._database.fetch(_CLAIM, *columns(bids, 5)[:-1], self.lease):
            key, refusal, version, number, epoch, try_number, status, priority, *rest = row
            if refusal:
                results[key] = Refusal(refusal)
                continue
            crashes, held_seconds, waited_for, expires_in, client, traceparent, body, format_, suppressed = (
                rest
            )
            notification, is_newer = _read(body, format_)
            results[key] = Claim(
                key=key,
                version=version,
                number=number,
                epoch=epoch,
                try_number=try_number,
                status=Status(status),
                priority=priority,
                client=client,
                notification=notification,
                deadline=started + self.lease,
                crashes=crashes,
                held_seconds=held_seconds,
                waited_for=waited_for,
                traceparent=traceparent,
                suppressed=suppressed,
                expires_by=math.inf if expires_in is None else started + expires_in,
                is_newer=is_newer,
            )
        return [results.get(bid.key, Refusal.STALE) for bid in bids]

    async def _commit(self, commits: list[Commit]) -> list[bool]:
        settlements = [commit.settlement for commit in commits if commit.settlement]
        attempts = [attempt for commit in commits for attempt in commit.attempts]
        rows = await self._database.fetch(
            _COMMIT,
            *columns(settlements, len(Transition._fields)),
            *columns(attempts, len(Attempt._fields)),
            *columns((each for commit in commits for each in commit.dead_contacts), len(Suppression._fields)),
        )
        applied = {row[0] for row in rows}
        return [commit.key in applied for commit in commits]

    async def _history(self, keys: list[str]) -> list[list[Attempt]]:
        # A statement of its own: the claim's snapshot can be older than the commit that it waited for.
        found = defaultdict(list)
        for row in await self._database.fetch(_HISTORY, keys):
            found[row[0]].append(Attempt(*row))
        return [found[key] for key in keys]

    async def _attachments(self, keys: list[str]) -> list[list[bytes]]:
        found = defaultdict(list)
        for key, content in await self._database.fetch(_ATTACHMENTS, keys):
            found[key].append(content)
        return [found[key] for key in keys]

    async def _postpone(self, postponements: list[Postponement]) -> list[None]:
        await self._database.fetch(_POSTPONE, *columns(postponements, 3))
        return [None] * len(postponements)


def _read(body: str, stored_format: int) -> tuple[Notification, bool]:
    """And whether it is newer. One that cannot be read has no contacts, so that it does not fail its batch."""
    try:
        return Notification.from_json(body, stored_format), False
    except (NewerFormatError, ValueError) as error:
        return Notification.model_construct(contacts=[]), isinstance(error, NewerFormatError)
