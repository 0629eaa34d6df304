"""What decides whether a dead letter can be sent again."""

from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

from shared.db.batcher import Batcher
from shared.db.database import LONG_TIMEOUT, Database
from shared.db.query import NOW
from shared.db.schema import attempts, dead_letters, notifications, states
from shared.features.dead_letters.store import DeadLetterFilter, matching
from shared.features.suppressions.store import COLUMNS, in_effect
from shared.model.messages import DeadReason
from shared.model.outcome import Result
from shared.model.suppression import Suppression

_BODIES_AT_ONCE = 50


class Candidate(NamedTuple):
    id: str
    key: str | None
    message_id: str | None
    reason: DeadReason
    lane: str
    size: int  # of its body
    now: datetime  # by the database's clock
    cancelled: bool
    expired: bool
    addresses: int  # its contacts, with cc and bcc; 0 if it has no notification, or an erased one
    reached: Sequence[int] | None  # the indexes of its contacts; read only if there are `entries`
    entries: Sequence[Suppression]  # those in effect for its client and category


class ReplayStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        #: Its notification's, or its own. None if it is gone.
        self.body = Batcher(self._bodies, _BODIES_AT_ONCE, weight=attrgetter("size")).submit

    async def candidates(self, wanted: DeadLetterFilter, before: str | None, limit: int) -> list[Candidate]:
        """Newest first, so that a replay never includes dead letters that are written while it runs."""
        d, n, s, a = dead_letters.c, notifications.c, states.c, attempts.c
        # A recipient's contacts are read afresh, so the old ones say nothing.
        has_recipient = n.recipient.is_not(None)
        entries = _entries(n.address_hashes, n.client, n.category).scalar_subquery()
        stored = sa.select(
            sa.func.octet_length(n.body).label("size"),
            s.cancel_requested,
            s.expires_at,
            sa.case((has_recipient, 1), else_=sa.func.cardinality(n.address_hashes)).label("addresses"),
            sa.case((~has_recipient, entries)).label("entries"),
        )
        row = stored.where(n.key == d.key, s.key == d.key).limit(1).lateral()
        # A row past the last part is that of a cc or bcc, and not the contact's.
        reached = sa.select(sa.func.array_agg(a.contact)).where(
            a.key == d.key, a.outcome == Result.SENT, a.part + 1 == a.parts
        )
        query = sa.select(
            *d["id", "key", "message_id", "reason", "lane"],
            sa.func.coalesce(row.c.size, sa.func.octet_length(d.body), 0),
            NOW,
            row.c.cancel_requested.is_(True),
            (row.c.expires_at <= NOW).is_(True),
            sa.func.coalesce(row.c.addresses, 0),
            sa.case((row.c.entries.is_not(None), reached.scalar_subquery())),
            row.c.entries,
        ).select_from(dead_letters.outerjoin(row, sa.true()))
        query = query.where(*matching(wanted)).order_by(d.id.desc()).limit(limit)
        rows = await self._database.run(query.where(d.id < before) if before else query, LONG_TIMEOUT)
        return [Candidate._make((*facts, _read(entries))) for *facts, entries in rows]

    async def entries(
        self, address_hashes: Sequence[str], client: str, category: str | None
    ) -> list[Suppression]:
        """For a dead letter that has no notification yet."""
        [(found,)] = await self._database.run(_entries(sa.literal(address_hashes), client, category))
        return _read(found)

    async def _bodies(self, candidates: list[Candidate]) -> list[bytes | None]:
        d, n = dead_letters.c, notifications.c
        stored = sa.select(sa.func.convert_to(n.body, "UTF8")).where(n.key == d.key).scalar_subquery()
        query = sa.select(d.id, sa.func.coalesce(stored, d.body))
        query = query.where(d.id == sa.any_(sa.literal([each.id for each in candidates])))
        found = dict(await self._database.run(query, LONG_TIMEOUT))
        return [found.get(each.id) for each in candidates]


def _entries(address_hashes: Any, client: Any, category: Any) -> sa.Select[Any]:
    entries = sa.func.jsonb_agg(sa.func.jsonb_build_array(*COLUMNS), type_=JSONB)
    return sa.select(entries).where(in_effect(address_hashes, client, category))


def _read(entries: list[list[str]] | None) -> list[Suppression]:
    return list(map(Suppression._make, entries or ()))
