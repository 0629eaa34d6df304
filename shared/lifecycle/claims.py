"""Claims rows for sending, keeps their leases alive, and commits what came of them."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

from shared.db.batcher import Batcher
from shared.db.database import Database
from shared.db.statement import NOT_SENT, Statement
from shared.lifecycle import sql
from shared.lifecycle.flow import Source, read_flow
from shared.lifecycle.records import Attempt, Claim, Transition
from shared.lifecycle.sql import CLAIMED, DONE, FAILED, READY, SENT
from shared.lifecycle.states import Status
from shared.model.errors import StoreUnavailableError
from shared.model.keys import Key
from shared.model.notification import NewerFormatError, Notification, memory_for
from shared.model.outcome import Result
from shared.model.recipient import read_category, read_recipient
from shared.model.suppression import Suppression

_LARGE_BYTES = 16 * 1024


class ClaimRequest(NamedTuple):
    key: Key
    epoch: int
    retry_count: int
    max_crashes: int
    size: Annotated[int, NOT_SENT] = 0  # of the body that a claim will bring back


class Denial(StrEnum):
    STALE = "stale"  # the row is finished, gone, replayed, expired, or looked after by a claim or the outbox
    BEHIND = "behind"  # this try has been made, but this may be the only message that can fetch the next
    CRASHED = "crashed"  # more of its leases have expired than the request allows


class Commit(NamedTuple):
    key: str
    attempts: Sequence[Attempt]
    transition: Transition | None = None
    dead_contacts: Sequence[Suppression] = ()


_CLAIM = Statement(
    f"""
WITH locked AS (
    SELECT key, phase, epoch, try_number, crashes, expires_at, cancel_requested FROM states
    WHERE key = ANY(@requests.key) ORDER BY key FOR NO KEY UPDATE
), judged AS (
    SELECT key, retry_count, CASE
        WHEN phase <> {READY} OR l.epoch <> requests.epoch OR expires_at <= now() OR cancel_requested
        THEN '{Denial.STALE}'
        WHEN retry_count < try_number THEN '{Denial.BEHIND}'
        WHEN crashes > max_crashes THEN '{Denial.CRASHED}'
    END AS denial
    FROM locked l JOIN @requests USING (key)
), won AS (
    UPDATE states s SET {sql.move_to(CLAIMED)}, claims = claims + 1, due_at = {sql.after("@lease")},
        try_number = j.retry_count, retry_count = j.retry_count, retry_at = NULL,
        held_seconds = held_seconds + coalesce(date_part('epoch', now() - held_since), 0), held_since = NULL
    FROM judged j WHERE s.key = j.key AND j.denial IS NULL
    RETURNING s.*
)
SELECT key::text, denial, version, claims, epoch, try_number, status, flow, crashes, held_seconds, waits_for,
       date_part('epoch', expires_at - now()) AS expires_in, now(), next_step_at, n.*
FROM (SELECT *, NULL AS denial FROM won) won, LATERAL (
    SELECT client, traceparent, body, format, {sql.SUPPRESSED_HASHES} AS suppressed,
           CASE WHEN recipient IS NOT NULL THEN
               (SELECT body FROM recipients WHERE (client, id) = (n.client, n.recipient)) END AS recipient,
           CASE WHEN category IS NOT NULL THEN
               (SELECT body FROM categories WHERE (client, name) = (n.client, n.category)) END AS rules
    FROM notifications n WHERE key = won.key LIMIT 1
) n
UNION ALL
SELECT key::text, denial{", NULL" * 19} FROM judged WHERE denial IS NOT NULL
""",
    requests=ClaimRequest,
    lease=float,
)

_RENEW = Statement(
    f"""
WITH locked AS (SELECT key, version FROM states WHERE key = ANY(@keys) ORDER BY key FOR NO KEY UPDATE)
UPDATE states s SET due_at = {sql.after("@lease")}
FROM locked JOIN unnest(@keys, @versions) AS held (key, version) USING (key, version)
WHERE s.key = locked.key
RETURNING s.key::text, s.version
""",
    keys=list[Key],
    versions=list[int],
    lease=float,
)

# A `sent` wins even when its claim was lost, and deletes a dead letter written in the meantime. A row that has
# ended by then takes no later step.
_COMMIT = Statement(
    f"""
WITH audited AS (
    INSERT INTO attempts (@attempts.*) SELECT * FROM @attempts ON CONFLICT DO NOTHING
), suppressed AS (
    INSERT INTO suppressions (@dead_contacts.*) SELECT * FROM @dead_contacts
    ORDER BY address_hash, client, category ON CONFLICT DO NOTHING
), locked AS (
    SELECT key, version, status, waits_for, calls_back, flow FROM states
    WHERE key = ANY(@transitions.key) ORDER BY key FOR NO KEY UPDATE
), allowed AS MATERIALIZED (
    SELECT transitions.*, calls_back, flow, l.status AS old_status, l.waits_for AS old_waits_for
    FROM locked l JOIN @transitions USING (key)
    WHERE l.version = transitions.version OR (transitions.status = {SENT} AND l.status <> {SENT})
), moved AS (
    UPDATE states s SET {sql.move_to(f"CASE s.phase WHEN {DONE} THEN {DONE} ELSE a.phase END", "a.status")},
        due_at = CASE WHEN s.phase <> {DONE} THEN {sql.after("a.due_in")} END, waits_for = a.waits_for,
        try_number = a.try_number, crashes = a.crashes, next_step_at = {sql.after("a.next_step_in")},
        flow = CASE WHEN a.{sql.IS_QUIET} THEN regexp_replace(s.flow, '[a-z]+:', '{Source.RESUMED}:') ELSE s.flow END,
        held_seconds = a.held_seconds, held_since = CASE WHEN a.held_by_destination THEN now() END,
        channel = a.channel, destination = a.destination, error = a.error,
        contacts_reached = a.contacts_reached, retry_at = NULL, updated_at = now()
    FROM allowed a WHERE s.key = a.key
), called_back AS ({sql.add_callbacks("allowed", "old_status")}
), dead_lettered AS ({sql.add_dead_letters("allowed")}
), {sql.wipe(f"SELECT key FROM allowed WHERE phase = {DONE} AND dead_reason IS NULL")}, no_longer_dead AS (
    DELETE FROM dead_letters WHERE key = ANY(ARRAY(SELECT key FROM allowed WHERE old_status = {FAILED}))
), noted AS (
    INSERT INTO events (key, kind, detail)
    SELECT key, 'dead', jsonb_build_object('reason', dead_reason) FROM allowed WHERE dead_reason IS NOT NULL
    UNION ALL
    SELECT key, 'waiting', jsonb_build_object('for', CASE WHEN {sql.IS_QUIET} THEN 'quiet-hours' ELSE waits_for END)
    FROM allowed WHERE waits_for IS NOT NULL AND waits_for IS DISTINCT FROM old_waits_for
)
SELECT key::text FROM allowed
""",
    transitions=Transition,
    attempts=Attempt,
    dead_contacts=Suppression,
)

_HISTORY = f"""
SELECT key::text, {", ".join(Attempt._fields[1:])} FROM attempts
WHERE key = ANY($1::uuid[]) AND outcome <> '{Result.THROTTLED}' ORDER BY claim, at
"""


class Claims:
    def __init__(self, database: Database, lease: float) -> None:
        self.lease = lease
        self.owned: set[Claim] = set()
        self._database = database
        size = database.batch_size
        # Two lines, so that a small one does not wait while a backlog of large ones is read and parsed.
        self._claim_small, self._claim_large = (
            Batcher(self._claim, size, attrgetter("key"), _weight).submit for _ in range(2)
        )
        #: Attempts are always recorded. True if the transition was applied too, False if it came too late.
        self.commit = Batcher(self._commit, size, attrgetter("key")).submit
        self.history = Batcher(self._history, size).submit

    def claim(self, request: ClaimRequest) -> asyncio.Future[Claim | Denial]:
        return self._claim_small(request) if request.size < _LARGE_BYTES else self._claim_large(request)

    async def run(self) -> None:
        """Renews the leases of `owned`. If this process dies or freezes they run out, and others take over."""
        while True:
            await asyncio.sleep(min(0.5, self.lease / 8))
            # Most claims end long before this, and cost no renewal.
            horizon = time.monotonic() + self.lease * 0.75
            if ageing := [claim for claim in self.owned if claim.deadline < horizon]:
                with suppress(StoreUnavailableError):
                    await self.renew(ageing)

    async def renew(self, claims: Sequence[Claim]) -> None:
        deadline = time.monotonic() + self.lease
        held = {(claim.key, claim.version): claim for claim in claims}
        keys, versions = zip(*held, strict=True)
        for key, version in await self._database.fetch(
            *_RENEW(keys=keys, versions=versions, lease=self.lease)
        ):
            held[key, version].deadline = deadline

    async def _claim(self, requests: list[ClaimRequest]) -> list[Claim | Denial]:
        # Taken before the statement, so that the local deadline never outlasts the stored one.
        started = time.monotonic()
        rows = await self._database.fetch(*_CLAIM(requests=requests, lease=self.lease))
        results: dict[str, Claim | Denial] = {
            row["key"]: Denial(row["denial"]) if row["denial"] else self._claim_of(row, started)
            for row in rows
        }
        return [results.get(request.key, Denial.STALE) for request in requests]

    def _claim_of(self, row: Any, started: float) -> Claim:
        try:
            notification, is_newer = Notification.from_json(row["body"], row["format"]), False
            if row["recipient"]:
                notification.recipient = read_recipient(row["recipient"])
            if row["rules"]:
                notification.rules = read_category(row["rules"])
        except (NewerFormatError, ValueError) as error:
            # It must not fail its batch.
            notification, is_newer = (
                Notification.model_construct(contacts=[]),
                isinstance(error, NewerFormatError),
            )
        now, next_step_at = row["now"], row["next_step_at"]
        return Claim(
            key=row["key"],
            version=row["version"],
            number=row["claims"],
            epoch=row["epoch"],
            try_number=row["try_number"],
            status=Status(row["status"]),
            flow=read_flow(row["flow"]),
            client=row["client"],
            notification=notification,
            deadline=started + self.lease,
            size=memory_for(row["body"]) + len(row["recipient"] or ""),
            crashes=row["crashes"],
            held_seconds=row["held_seconds"],
            waited_for=row["waits_for"],
            traceparent=row["traceparent"],
            suppressed=row["suppressed"],
            expires_by=math.inf if row["expires_in"] is None else started + row["expires_in"],
            claimed_at=now,
            next_step_at=next_step_at and started + (next_step_at - now).total_seconds(),
            is_newer=is_newer,
        )

    async def _commit(self, commits: list[Commit]) -> list[bool]:
        statement = _COMMIT(
            transitions=[commit.transition for commit in commits if commit.transition],
            attempts=[attempt for commit in commits for attempt in commit.attempts],
            dead_contacts=[each for commit in commits for each in commit.dead_contacts],
        )
        applied = {row[0] for row in await self._database.fetch(*statement)}
        return [commit.key in applied for commit in commits]

    async def _history(self, keys: list[str]) -> list[list[Attempt]]:
        # A statement of its own: the claim's snapshot can be older than the commit that it waited for.
        found = defaultdict(list)
        for row in await self._database.fetch(_HISTORY, keys):
            found[row[0]].append(Attempt(*row))
        return [found[key] for key in keys]


def _weight(request: ClaimRequest) -> int:
    """A batch is parsed in one step of the event loop, so it is kept to a quarter of the usual bytes."""
    return 4 * request.size
