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


_AMEND = Statement(
    """
WITH locked AS (
    SELECT key, version FROM states WHERE key = ANY(@amended.key) ORDER BY key FOR NO KEY UPDATE
), allowed AS MATERIALIZED (
    SELECT key, body, string_to_array(amended.address_hashes, ',')::uuid[] AS hashes, n.*
    FROM locked JOIN @amended USING (key, version),
    LATERAL (SELECT client, address_hashes AS old_hashes FROM notifications WHERE key = locked.key LIMIT 1) n
), unindexed AS (
    DELETE FROM address_index i USING (SELECT key, client, hashes, unnest(old_hashes) AS old FROM allowed) a
    WHERE (i.address_hash, i.client, i.key) = (a.old, a.client, a.key) AND old <> ALL(hashes)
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
