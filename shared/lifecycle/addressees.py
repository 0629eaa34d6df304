"""Brings a claimed notification's contacts up to date with its recipient's."""

from collections.abc import Collection
from operator import attrgetter
from typing import NamedTuple

from shared.db.batcher import Batcher
from shared.db.database import Database
from shared.db.statement import Statement
from shared.lifecycle.records import Claim
from shared.model.keys import Key


class _Amended(NamedTuple):
    key: Key
    version: int
    body: bytes
    address_hashes: str  # distinct, with commas between


def unindex(entries: str) -> str:
    """Deletes from `address_index`. `entries` is a query for an `address_hash`, a `client` and a `key`."""
    # A join would scan the whole index for each, if its plan was cached while the table was tiny.
    return f"""
    DELETE FROM address_index WHERE ctid = ANY(ARRAY(
        SELECT found.place FROM ({entries}) e, LATERAL (
            SELECT ctid AS place FROM address_index
            WHERE (address_hash, client, key) = (e.address_hash, e.client, e.key) LIMIT 1
        ) found
    ))"""


_REMOVED = """
SELECT key, client, address_hash FROM allowed, unnest(old_hashes) AS address_hash WHERE address_hash <> ALL(hashes)
"""
_AMEND = Statement(
    f"""
WITH locked AS (
    SELECT key, version FROM states WHERE key = ANY(@amended.key) ORDER BY key FOR NO KEY UPDATE
), allowed AS MATERIALIZED (
    SELECT key, body, string_to_array(amended.address_hashes, ',')::uuid[] AS hashes, n.*
    FROM locked JOIN @amended USING (key, version),
    LATERAL (SELECT client, address_hashes AS old_hashes FROM notifications WHERE key = locked.key LIMIT 1) n
), unindexed AS ({unindex(_REMOVED)}
), indexed AS (
    INSERT INTO address_index (address_hash, client, key) SELECT unnest(hashes), client, key FROM allowed
    ON CONFLICT DO NOTHING
)
UPDATE notifications n SET body = convert_from(a.body, 'UTF8'), address_hashes = hashes
FROM allowed a WHERE n.key = a.key
""",
    amended=_Amended,
)


class Addressees:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._submit = Batcher(
            self._amend, database.batch_size, attrgetter("key"), lambda each: len(each.body)
        ).submit

    async def amend(self, claim: Claim, body: bytes, address_hashes: Collection[str]) -> None:
        """Changes nothing if the claim has been lost."""
        await self._submit(_Amended(claim.key, claim.version, body, ",".join(address_hashes)))

    async def _amend(self, amended: list[_Amended]) -> list[None]:
        await self._database.fetch(*_AMEND(amended=amended))
        return [None] * len(amended)
