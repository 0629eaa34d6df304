"""The items of a digest that has been made. It holds their claims, and they end as it does."""

from collections.abc import Sequence
from typing import NamedTuple

from shared.db.batcher import Batcher
from shared.db.database import LONG_TIMEOUT, Database
from shared.lifecycle import sql
from shared.lifecycle.sql import CANCELLED, CLAIMED, DONE, EXPIRED, FAILED, PARKED, QUEUED, READY, SENT

#: A digest lists its first items, up to both of these.
MAX_LISTED = 100
MAX_LISTED_BYTES = 1024 * 1024
#: A digest's callback URL. So each of its final statuses leaves an entry in `callbacks`, whose job calls `follow`.
UPDATE_ITEMS = ""

_IS_LEFT_OUT = "(expires_at <= now() OR cancel_requested)"

_DROP = f"""
WITH locked AS MATERIALIZED (
    SELECT key, phase FROM states
    WHERE key = ANY(ARRAY(SELECT key FROM digest_items WHERE digest = ANY($1::uuid[]))) AND {_IS_LEFT_OUT} IS TRUE
    ORDER BY key FOR NO KEY UPDATE
), ended AS (
    UPDATE states s SET {sql.end_as(f"CASE WHEN cancel_requested THEN {CANCELLED} ELSE {EXPIRED} END")}
    WHERE key = ANY(ARRAY(SELECT key FROM locked WHERE phase = {CLAIMED}))
    RETURNING *
), called_back AS ({sql.add_callbacks("ended")}
), noted AS (
    INSERT INTO events (key, kind, detail) SELECT key, status, '{{}}' FROM ended
)
DELETE FROM digest_items WHERE key = ANY(ARRAY(SELECT key FROM locked))
"""

# One that has been sent is still shown in its digest.
_LIST = f"""
SELECT total, left_out, date_part('epoch', first_expiry - now()), coalesce(keys[:{MAX_LISTED}], '{{}}'), ARRAY(
    SELECT (SELECT octet_length(body) FROM notifications WHERE key = listed::uuid)
    FROM unnest(keys[:{MAX_LISTED}]) listed
)
FROM unnest($1::uuid[]) AS digests (key), LATERAL (
    SELECT count(*) FILTER (WHERE is_in) AS total, count(*) FILTER (WHERE NOT is_in) AS left_out,
           min(expires_at) FILTER (WHERE is_in) AS first_expiry,
           array_agg(i.key::text ORDER BY joins_at, i.key) FILTER (WHERE is_in) AS keys
    FROM digest_items i, LATERAL (
        SELECT expires_at, status = {SENT} OR {_IS_LEFT_OUT} IS NOT TRUE AS is_in FROM states WHERE key = i.key LIMIT 1
    ) s WHERE digest = digests.key
) items
"""

_BODIES = "SELECT key::text, body FROM notifications WHERE key = ANY($1::uuid[])"

# A failed one's digest is being replayed.
_TAKE_OUT = f"""
WITH released AS (
    UPDATE states s SET due_at = now(), error = NULL, {
    sql.move_to(
        f"CASE status WHEN {FAILED} THEN {READY} ELSE {PARKED} END",
        f"CASE status WHEN {FAILED} THEN {QUEUED} ELSE status END",
    )
}
    WHERE key = $1::uuid AND (phase = {CLAIMED} OR status = {FAILED})
)
DELETE FROM digest_items WHERE key = $1::uuid
"""

# One that has ended changes again only after a replay or a withdrawal.
_IS_BEHIND = f"""status <> outcome AND (
    phase <> {DONE} OR outcome = {SENT} OR (outcome = {CANCELLED} AND status IN ({FAILED}, {SENT}))
)"""
_FOLLOWED_STATUS = f"CASE WHEN cancel_requested AND outcome <> {SENT} THEN {CANCELLED} ELSE outcome END"
_FOLLOW = f"""
WITH page AS MATERIALIZED (
    SELECT i.key, digest, outcome, cause FROM unnest($1::uuid[]) AS digest, LATERAL (
        SELECT status AS outcome, error AS cause FROM states
        WHERE key = digest AND (phase = {DONE} OR status = {SENT}) LIMIT 1
    ) d, LATERAL (
        SELECT key FROM digest_items i WHERE i.digest = digest.digest
          AND EXISTS (SELECT FROM states WHERE key = i.key AND {_IS_BEHIND} OFFSET 0) OFFSET 0
    ) i LIMIT $2
), locked AS MATERIALIZED (
    SELECT sorted.* FROM (SELECT * FROM page ORDER BY key) sorted,
        LATERAL (SELECT FROM states WHERE key = sorted.key FOR NO KEY UPDATE) s
), ended AS (
    UPDATE states s SET {sql.end_as(_FOLLOWED_STATUS)}, error = cause
    FROM locked WHERE s.key = locked.key AND {_IS_BEHIND}
    RETURNING s.*, digest
), called_back AS ({sql.add_callbacks("ended", detail=", 'digestId', digest")})
SELECT count(*), max(digest::text) FROM page
"""
_FOLLOW_PAGE = 5000

_NOTE = """
INSERT INTO events (key, kind, detail) VALUES ($1::uuid, 'template-failed', jsonb_build_object('cause', $2::text))
"""


class Listing(NamedTuple):
    total: int
    left_out: int  # as they have expired or been cancelled
    expires_in: float | None  # the first of them
    #: Of the first items.
    keys: list[str]
    sizes: list[int]


class DigestItems:
    def __init__(self, database: Database) -> None:
        self._database = database
        #: These two take a digest's key. The first ends its items that have expired or been cancelled.
        self.drop_ended = Batcher(self._drop, 50).submit
        self.listing = Batcher(self._list, 50).submit
        #: Takes keys, and gives their bodies by key.
        self.bodies = Batcher(self._bodies, 50).submit

    async def release(self, key: str) -> None:
        """Takes an item out of its digest, to go by itself."""
        await self._database.fetch(_TAKE_OUT, key)

    async def follow(self, digests: Sequence[str]) -> None:
        """Gives the items of those that have a final status that status. Safe to repeat."""
        left = sorted(digests)
        while left:
            [(count, last)] = await self._database.fetch(_FOLLOW, left, _FOLLOW_PAGE, timeout=LONG_TIMEOUT)
            left = left[left.index(last) :] if count == _FOLLOW_PAGE else []

    async def note_template_failure(self, digest: str, cause: str) -> None:
        await self._database.fetch(_NOTE, digest, cause)

    async def _drop(self, digests: list[str]) -> list[None]:
        await self._database.fetch(_DROP, digests, timeout=LONG_TIMEOUT)
        return [None] * len(digests)

    async def _list(self, digests: list[str]) -> list[Listing]:
        return [Listing(*row) for row in await self._database.fetch(_LIST, digests, timeout=LONG_TIMEOUT)]

    async def _bodies(self, wanted: list[Sequence[str]]) -> list[dict[str, str]]:
        found = dict(await self._database.fetch(_BODIES, [key for keys in wanted for key in keys]))
        return [{key: found[key] for key in keys if key in found} for keys in wanted]
