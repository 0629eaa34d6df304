"""The items of a digest that has been made. It holds their claims, and they end as it does."""

from collections.abc import Sequence
from typing import NamedTuple

from shared.db.batcher import Batcher
from shared.db.database import LONG_TIMEOUT, Database
from shared.lifecycle import sql
from shared.lifecycle.sql import CANCELLED, CLAIMED, DONE, EXPIRED, FAILED, PARKED, SENT

#: A digest lists its first items, up to both of these.
MAX_LISTED = 100
MAX_LISTED_BYTES = 1024 * 1024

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
SELECT count, date_part('epoch', first_expiry - now()), coalesce(keys[:{MAX_LISTED}], '{{}}'), ARRAY(
    SELECT (SELECT octet_length(body) FROM notifications WHERE key = listed::uuid)
    FROM unnest(keys[:{MAX_LISTED}]) listed
)
FROM unnest($1::uuid[]) AS digests (key), LATERAL (
    SELECT count(*), min(expires_at) AS first_expiry, array_agg(i.key::text ORDER BY joins_at, i.key) AS keys
    FROM digest_items i, LATERAL (
        SELECT expires_at FROM states WHERE key = i.key AND (status = {SENT} OR {_IS_LEFT_OUT} IS NOT TRUE) LIMIT 1
    ) s WHERE digest = digests.key
) items
"""

_BODIES = "SELECT key::text, body FROM notifications WHERE key = ANY($1::uuid[])"

_RELEASE = f"""
WITH released AS (
    UPDATE states s SET {sql.move_to(PARKED)}, due_at = now() WHERE key = $1::uuid AND phase = {CLAIMED} RETURNING key
)
DELETE FROM digest_items WHERE key = $1::uuid
"""

# One that has ended changes again only after a replay or a withdrawal. Each statement takes a page.
_FOLLOW = f"""
WITH digests AS MATERIALIZED (
    SELECT key AS digest, status AS outcome, error AS cause FROM states
    WHERE key = ANY($1::uuid[]) AND (phase = {DONE} OR status || '' = {SENT})
), page AS MATERIALIZED (
    SELECT i.key, digests.* FROM digests, LATERAL (
        SELECT key FROM digest_items i WHERE digest = digests.digest AND EXISTS (
            SELECT FROM states WHERE key = i.key AND {{behind}} OFFSET 0
        ) OFFSET 0
    ) i LIMIT $2
), locked AS MATERIALIZED (
    SELECT key FROM states WHERE key = ANY(ARRAY(SELECT key FROM page)) ORDER BY key FOR NO KEY UPDATE
), ended AS (
    UPDATE states s SET {
    sql.end_as(f"CASE WHEN cancel_requested AND outcome <> {SENT} THEN {CANCELLED} ELSE outcome END")
}, error = cause
    FROM page JOIN locked USING (key) WHERE s.key = page.key AND {{behind}}
    RETURNING s.*, digest
), called_back AS ({sql.add_callbacks("ended", detail=", 'digestId', digest")})
SELECT count(*) FROM page
""".replace(
    "{behind}",
    f"""status <> outcome AND (
        phase <> {DONE} OR outcome = {SENT} OR (outcome = {CANCELLED} AND status IN ({FAILED}, {SENT}))
    )""",
)
_FOLLOW_PAGE = 5000

_NOTE = """
INSERT INTO events (key, kind, detail) VALUES ($1::uuid, 'template-failed', jsonb_build_object('cause', $2::text))
"""


class Listing(NamedTuple):
    total: int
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
        await self._database.fetch(_RELEASE, key)

    async def follow(self, digests: Sequence[str]) -> None:
        """Gives the items of those that have a final status that status. Safe to repeat."""
        while (await self._database.fetch(_FOLLOW, digests, _FOLLOW_PAGE, timeout=LONG_TIMEOUT))[0][
            0
        ] == _FOLLOW_PAGE:
            pass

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
