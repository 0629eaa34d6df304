"""Ends notifications unsent, wherever they wait. Their queue messages are then stale."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from shared.db.batcher import Batcher
from shared.db.database import Database
from shared.db.inbox_writes import remove_items
from shared.lifecycle import sql
from shared.lifecycle.sql import CANCELLED, CLAIMED, DONE, EXPIRED, FAILED, SENT
from shared.lifecycle.states import UNFINISHED, Status
from shared.model.messages import DeadReason
from shared.model.outcome import Result
from shared.model.recipient import INBOX

#: In seconds, added to the send timeout: the time for a call's outcome to be committed.
_COMMIT_GRACE = 5.0
#: On top of the time that a call may take, for its lease to end if its process has died.
_LEASE_MARGIN = 10.0

# A replayed row is a dead letter again.
_AFTER_EXPIRY = f"""CASE
    WHEN contacts_reached THEN {SENT} WHEN cancel_requested THEN {CANCELLED} WHEN epoch > 0 THEN {FAILED} ELSE {EXPIRED}
END"""
_EVENT = f"""CASE
    WHEN status = {FAILED} THEN 'dead' WHEN status <> {SENT} THEN status
    WHEN previous_state LIKE '{Status.SENT}/%' THEN 'steps-stopped' ELSE 'copies-stopped'
END"""

_EXPIRED = f"""
    SELECT key FROM states WHERE expires_at <= now() AND {sql.UNCLAIMED}
    ORDER BY expires_at {{}} LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED"""

# A claimed row is left to its holder, who makes no call after the expiry. The latest to expire are taken too, so that
# they do not wait for a whole campaign that expired just before.
_EXPIRE = f"""
WITH earliest AS ({_EXPIRED.format("ASC")}
), latest AS ({_EXPIRED.format("DESC")}
), cancelled AS (
    SELECT key FROM states WHERE cancel_requested AND {sql.UNCLAIMED}
    ORDER BY updated_at LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED
), ended AS (
    UPDATE states s SET {sql.end_as(_AFTER_EXPIRY)}, error = CASE {_AFTER_EXPIRY}
        WHEN {SENT} THEN NULL WHEN {FAILED} THEN coalesce(error, 'it expired while its replay waited') ELSE error
    END
    WHERE key = ANY(ARRAY(TABLE earliest UNION TABLE latest UNION TABLE cancelled))
    RETURNING *, CASE WHEN status = {FAILED} THEN '{DeadReason.RETRIES_EXHAUSTED}' END AS dead_reason
), called_back AS ({sql.add_callbacks("ended")}
), dead_lettered AS ({sql.add_dead_letters("ended")}
), {sql.wipe("SELECT key FROM ended")}
INSERT INTO events (key, kind, detail)
SELECT key, {_EVENT}, jsonb_strip_nulls(jsonb_build_object('reason', dead_reason)) FROM ended RETURNING 1
"""

# What is left by then is a dead letter's. An unfinished one is wiped when it ends.
_WIPE_EXPIRED = f"""
WITH {
    sql.wipe(f'''
    SELECT key FROM sensitive_contents c WHERE expires_at <= now()
      AND NOT EXISTS (SELECT FROM states WHERE key = c.key AND phase <> {DONE} OFFSET 0)
    ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED''')
}
TABLE wiped
"""

# A revoked claim's call may still be open for a while. A failed row gets the request too, so that no replay sends it.
_CANCEL = f"""
WITH locked AS (
    SELECT key, phase, version AS found_version, {sql.ESCALATING} AS escalates,
           CASE WHEN contacts_reached AND phase <> {DONE} THEN {SENT} ELSE status END AS status,
           phase = {CLAIMED} OR (phase <> {DONE} AND crashes > 0 AND updated_at > {sql.after("-$3::float8")}) AS open
    FROM states WHERE key = ANY($1::uuid[]) ORDER BY key FOR NO KEY UPDATE
), cancelled AS (
    UPDATE states s SET {sql.end_as(f"CASE WHEN contacts_reached THEN {SENT} ELSE {CANCELLED} END")},
        error = CASE WHEN NOT contacts_reached THEN error END
    FROM locked l WHERE s.key = l.key AND l.phase <> {DONE} AND NOT l.open
    RETURNING s.*
), called_back AS ({sql.add_callbacks("cancelled")}
), {sql.wipe("SELECT key FROM cancelled")}, noted AS (
    INSERT INTO events (key, kind, detail) SELECT key, {_EVENT}, '{{}}' FROM cancelled
), requested AS (
    UPDATE states s SET cancel_requested = true
    FROM locked l WHERE s.key = l.key AND (l.open OR l.status = {FAILED}) AND $2
)
SELECT key::text, status, open, found_version, phase <> {DONE}, escalates FROM locked
"""

# Apart from _CANCEL, whose snapshot lacks a dead letter that was committed while it waited for the row. It locks
# the row before the dead letter, as a replay does, so only one of the two finds that version.
_CANCEL_FAILED = f"""
WITH cancelled AS (
    UPDATE states s SET {sql.end_as(CANCELLED)} WHERE key = $1::uuid AND version = $2 RETURNING *
), called_back AS ({sql.add_callbacks("cancelled")}
), {sql.wipe("SELECT key FROM cancelled")}, discarded AS (
    DELETE FROM dead_letters WHERE key = (SELECT key FROM cancelled) RETURNING 1
)
INSERT INTO events (key, kind, detail) SELECT key, status, '{{}}' FROM cancelled
RETURNING EXISTS (SELECT FROM discarded)
"""

# An item is marked as seen before it is marked as read, so the row's lock decides between that and this.
_WITHDRAW = f"""
WITH locked AS MATERIALIZED (
    SELECT key FROM states s WHERE key = ANY(ARRAY(SELECT key FROM inbox_items WHERE key = ANY($1::uuid[])))
      AND phase = {DONE} AND seen_at IS NULL AND NOT EXISTS (
          SELECT FROM attempts WHERE key = s.key AND channel <> '{INBOX}'
            AND (outcome = '{Result.SENT}' OR may_have_arrived) OFFSET 0
      )
    ORDER BY key FOR NO KEY UPDATE
), {remove_items("TABLE locked")}, cancelled AS (
    UPDATE states s SET {sql.end_as(CANCELLED)}
    WHERE key = ANY(ARRAY(SELECT key FROM items_removed)) AND status || '' = {SENT}
    RETURNING *
), called_back AS ({sql.add_callbacks("cancelled")})
INSERT INTO events (key, kind, detail) SELECT key, 'withdrawn', '{{}}' FROM items_removed RETURNING key::text
"""


class Found(NamedTuple):
    """A row as a cancel found it."""

    status: Status
    claimed: bool
    version: int
    was_unfinished: bool  # even if it counts as `sent`: it had a copy, a channel or a step left
    had_next_step: bool
    letter_discarded: bool = False

    @property
    def is_in_digest(self) -> bool:
        return self.claimed and self.status is Status.SCHEDULED


class Cancellation:
    def __init__(self, database: Database, send_timeout: float) -> None:
        self._database = database
        self.call_seconds = send_timeout + _COMMIT_GRACE
        self._cancel_unfinished = Batcher(self._cancel_each, database.batch_size, identity=str).submit

    async def cancel(self, key: str) -> Found | None:
        """Leaves a claimed row alone, and discards a failed one's dead letter. None if the row is gone."""
        while (found := await self._cancel_unfinished(key)) and found.status is Status.FAILED:
            for (discarded,) in await self._database.fetch(_CANCEL_FAILED, key, found.version):
                return found._replace(letter_discarded=discarded)
        return found

    async def stop(self, keys: Sequence[str]) -> dict[str, Found]:
        """Cancels the rows. One that is claimed is cancelled when its try ends, unless that try finishes it."""
        return await self._cancel(keys, even_if_claimed=True)

    async def stop_and_wait(self, keys: Sequence[str]) -> int:
        """Until no call for them is under way. Returns how many were cancelled, or raises TimeoutError."""
        cancelled, deadline = 0, time.monotonic() + self.call_seconds + _LEASE_MARGIN
        while True:
            found = await self.stop(keys)
            cancelled += sum(each.status in UNFINISHED and not each.claimed for each in found.values())
            if not (keys := [key for key, each in found.items() if each.claimed and not each.is_in_digest]):
                return cancelled
            if time.monotonic() > deadline:
                raise TimeoutError
            await asyncio.sleep(0.05)

    async def withdraw(self, keys: Sequence[str]) -> set[str]:
        """Cancels those that have ended with no delivery but an inbox item that nobody has seen."""
        return {key for (key,) in await self._database.fetch(_WITHDRAW, keys)}

    async def expire(self, limit: int) -> int:
        """Also carries out the cancels that had to wait for a claim."""
        return len(await self._database.fetch(_EXPIRE, limit))

    async def wipe_expired(self, limit: int) -> int:
        return len(await self._database.fetch(_WIPE_EXPIRED, limit))

    async def _cancel_each(self, keys: list[str]) -> list[Found | None]:
        return list(map((await self._cancel(keys, even_if_claimed=False)).get, keys))

    async def _cancel(self, keys: Sequence[str], *, even_if_claimed: bool) -> dict[str, Found]:
        rows = await self._database.fetch(_CANCEL, keys, even_if_claimed, self.call_seconds)
        return {key: Found(Status(status), *rest) for key, status, *rest in rows}
