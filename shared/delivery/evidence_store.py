"""Each account's run of "no such address" replies, and whether it is too long to believe."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

import sqlalchemy as sa

from shared.db.database import Database
from shared.db.schema import refusals

MIN_ADDRESSES = 20
MIN_DOMAINS = 5
#: Bounds the cost of a long run at a few domains.
_LOOKED_AT = 1000
#: How long a doubted refusal can be confirmed by a second one. Well past the last retry, by default.
_KEPT_FOR = timedelta(days=1)

_END_RUNS = """
WITH ended AS (
    SELECT r.ctid, doubted FROM unnest($1::text[], $2::float8[]) AS success (name, age)
    JOIN refusals r ON account = name AND in_run AND at < now() - age * interval '1 second'
    FOR UPDATE OF r SKIP LOCKED
), believed AS (
    DELETE FROM refusals WHERE ctid = ANY(ARRAY(SELECT ctid FROM ended WHERE NOT doubted))
)
UPDATE refusals SET in_run = false WHERE ctid = ANY(ARRAY(SELECT ctid FROM ended WHERE doubted))
"""

# A retry that is refused again, though other mail has gone through meanwhile, starts no new doubt.
_ADD = """
INSERT INTO refusals (key, claim, contact, account, address_hash, domain_hash)
SELECT * FROM unnest($1::uuid[], $2::int[], $3::int[], $4::text[], $5::uuid[], $6::uuid[])
AS new (key, claim, contact, account, address_hash, domain_hash)
WHERE NOT EXISTS (
    SELECT FROM refusals WHERE (key, contact, account) = (new.key, new.contact, new.account) AND NOT in_run OFFSET 0
)
ON CONFLICT DO NOTHING
RETURNING key::text, contact, account
"""

_DOUBT = f"""
WITH verdict AS (
    SELECT bool_or(doubted)
           OR count(DISTINCT address_hash) >= {MIN_ADDRESSES} AND count(DISTINCT domain_hash) >= {MIN_DOMAINS} AS doubt
    FROM (SELECT * FROM refusals WHERE account = $1 AND in_run ORDER BY at DESC LIMIT {_LOOKED_AT}) latest
), marked AS (
    UPDATE refusals SET doubted = true, due_at = now() WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM refusals WHERE account = $1 AND in_run AND NOT doubted AND (SELECT doubt FROM verdict)
        FOR UPDATE SKIP LOCKED
    ))
)
SELECT doubt IS TRUE FROM verdict
"""


class RefusedAddress(NamedTuple):
    key: str
    claim: int
    contact: int
    account: str
    address_hash: str
    domain_hash: str


class RefusalStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def end_runs(self, success_ages: Mapping[str, float]) -> None:
        """Takes, for each account, the seconds since it last accepted a message."""
        await self._database.fetch(_END_RUNS, list(success_ages), list(success_ages.values()))

    async def add(self, refused: Sequence[RefusedAddress]) -> list[bool]:
        """Whether each is to be believed."""
        rows = await self._database.fetch(_ADD, *zip(*refused, strict=True))
        added = set(map(tuple, rows))
        # A statement of its own, so that it sees what other processes have added at the same moment.
        accounts = {account for _, _, account in added}
        doubted = {each for each in accounts if (await self._database.fetch(_DOUBT, each))[0][0]}
        return [
            not (each.account in doubted and (each.key, each.contact, each.account) in added)
            for each in refused
        ]

    async def delete_expired(self) -> None:
        old = sa.and_(sa.not_(refusals.c.in_run), refusals.c.at < sa.func.now() - _KEPT_FOR)
        await self._database.run(sa.delete(refusals).where(old))
