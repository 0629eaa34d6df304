"""Recipients' rows. A change reads one, and writes it back only if it is still the same version."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import batched
from typing import NamedTuple

import sqlalchemy as sa

from shared.db.batcher import Batcher
from shared.db.database import Database
from shared.db.query import Query, unnest
from shared.db.recipient_writes import RecipientRow, write_recipients
from shared.db.schema import recipients, topic_members
from shared.db.statement import Statement
from shared.features.recipients.changes import next_version
from shared.model.errors import ConflictError, InvalidInputError, NotFoundError
from shared.model.recipient import Recipient, StoredContact, read_recipient

_r, _m = recipients.c, topic_members.c
IS_MEMBER = _m.removed_at == sa.literal_column("'infinity'")

_wanted = unnest("wanted", _r.client, _r.id)
_body = sa.select(_r.body).where(_r.client == _wanted.c.client, _r.id == _wanted.c.id).scalar_subquery()
_READ = Query(sa.select(_body).select_from(_wanted))
# One search for each hash, as `&&` takes time for each pair of a hash and a match. The hashes are one text, as
# asyncpg is slow to encode an array.
_HOLDERS = """
SELECT client, body FROM recipients WHERE ctid = ANY(ARRAY(
    SELECT found.ctid FROM unnest(string_to_array($1, ',')::uuid[]) AS hash,
        LATERAL (SELECT ctid FROM recipients WHERE address_hashes @> ARRAY[hash] OFFSET 0) AS found
))
"""
# `client || ''` keeps the planner on the index of addresses.
_HELD_BY_OTHERS = """
SELECT hash FROM unnest($3::text[]) AS hash
WHERE EXISTS (SELECT FROM recipients WHERE address_hashes @> ARRAY[hash::uuid] AND client || '' = $1 AND key <> $2)
"""


_WRITE = Statement(
    f"""
WITH {write_recipients("@people")}, called_back AS (
    INSERT INTO callbacks (key, client, event, detail)
    SELECT gen_random_uuid(), client, @event, jsonb_build_object('recipient', id)
    FROM written WHERE id = ANY(@events)
)
SELECT id FROM written
""",
    people=RecipientRow,
    events=list[str],
    event=str,
)
#: More parts would spend their timeout waiting for a connection.
_SMALLEST_PART = 500
PREFERENCES_CHANGED = "recipient.preferences"

#: Gives the recipient as it is to be, or raises ConflictError, InvalidInputError or NotFoundError.
#: It may be called again.
Apply = Callable[[Recipient | None], Recipient]


class Changed(NamedTuple):
    old: Recipient | None
    new: Recipient


class Listed(NamedTuple):
    recipient: Recipient
    created_at: datetime
    updated_at: datetime


def no_such_recipient() -> NotFoundError:
    return NotFoundError("There is no recipient with this id")


def existing(recipient: Recipient | None) -> Recipient:
    if recipient is None:
        raise no_such_recipient()
    return recipient


class RecipientStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        #: Takes a client and an id.
        self.get = Batcher(self._read, database.batch_size).submit
        #: One for each client, so that an import delays no other.
        self._changes: dict[str, Batcher[tuple[str, Apply], Changed | Exception]] = {}

    async def change(self, client: str, recipient_id: str, apply: Apply) -> Changed:
        """A change of preferences causes a callback, in the same commit."""
        if client not in self._changes:
            self._changes[client] = Batcher(partial(self.change_all, client), self._database.batch_size)
        if isinstance(result := await self._changes[client].submit((recipient_id, apply)), Exception):
            raise result
        return result

    async def change_if_present(
        self, client: str, recipient_id: str, apply: Callable[[Recipient], Recipient]
    ) -> None:
        with suppress(NotFoundError):
            await self.change(client, recipient_id, lambda old: apply(existing(old)))

    async def held_by_others(self, client: str, key: str, address_hashes: Collection[str]) -> set[str]:
        """Those of the hashes that a recipient with another key has."""
        rows = await self._database.fetch(_HELD_BY_OTHERS, client, key, list(address_hashes))
        return {each for (each,) in rows}

    async def unshared_contacts(self, client: str, recipient: Recipient) -> list[StoredContact]:
        shared = await self.held_by_others(client, recipient.key, [each.hash for each in recipient.contacts])
        return [each for each in recipient.contacts if each.hash not in shared]

    async def holders(
        self, client: str | None, address_hashes: Collection[str]
    ) -> list[tuple[str, Recipient]]:
        """Those who have any of these contacts, each with its client."""
        rows = await self._database.fetch(_HOLDERS, ",".join(address_hashes))
        return [(owner, read_recipient(body)) for owner, body in rows if client in (None, owner)]

    async def page(
        self,
        client: str,
        after: str,
        limit: int,
        *,
        ids: Sequence[str] | None = None,
        address_hashes: Sequence[str] = (),
        topic: str | None = None,
    ) -> list[Listed]:
        """In order of id."""
        query = sa.select(_r.body, _r.created_at, _r.updated_at)
        if address_hashes:
            # Apart, or the planner would walk all of the client's in order.
            holders = sa.select(_r.id).where(
                _r.address_hashes.overlap(address_hashes), _r.client + "" == client
            )
            query = query.where(_r.id == sa.any_(sa.func.array(holders.correlate(None).scalar_subquery())))
        if ids is not None:
            query = query.where(_r.id == sa.any_(sa.literal(list(ids))))
        if topic:
            members = sa.select(_m.recipient).where(_m.client == client, _m.topic == topic, IS_MEMBER)
            if address_hashes:
                query = query.where(members.where(_m.recipient == _r.id).exists())
            else:
                members = members.where(_m.recipient > after).order_by(_m.recipient).limit(limit)
                query = query.where(_r.id == sa.any_(sa.func.array(members.scalar_subquery())))
        query = query.where(_r.client == client, _r.id > after).order_by(_r.id).limit(limit)
        return [Listed(read_recipient(body), *times) for body, *times in await self._database.run(query)]

    async def unknown(self, client: str, ids: Sequence[str]) -> list[str]:
        known = sa.select(_r.id).where(_r.client == client, _r.id == sa.any_(sa.literal(list(ids))))
        found = {row[0] for row in await self._database.run(known)} if ids else set()
        return [each for each in ids if each not in found]

    async def get_all(self, client: str, ids: Collection[str]) -> dict[str, Recipient | None]:
        found = await self._read([(client, each) for each in ids]) if ids else []
        return dict(zip(ids, found, strict=True))

    async def _read(self, wanted: list[tuple[str, str]]) -> list[Recipient | None]:
        rows = await self._database.fetch(_READ.sql, *zip(*wanted, strict=True))
        return [body and read_recipient(body) for (body,) in rows]

    async def change_all(
        self,
        client: str,
        changes: Sequence[tuple[str, Apply]],
        known: Mapping[str, Recipient | None] | None = None,
    ) -> list[Changed | Exception]:
        """In order, with one result for each. `known` have just been read, or are None if their id is new."""
        results: dict[int, Changed | Exception] = {}
        pending: dict[str, list[int]] = defaultdict(list)
        for position, (recipient_id, _) in enumerate(changes):
            pending[recipient_id].append(position)
        while pending:
            changed, events = [], []
            stored, known = dict(known or {}), None
            stored |= await self.get_all(client, [each for each in pending if each not in stored])
            for recipient_id, positions in pending.items():
                current = old = stored[recipient_id]
                for position in positions:
                    try:
                        new = next_version(current, changes[position][1](current))
                    except (ConflictError, InvalidInputError, NotFoundError) as error:
                        results[position] = error.with_traceback(None)
                    else:
                        results[position], current = Changed(current, new), new
                if current and current is not old:
                    current.version = old.version + 1 if old else 1
                    changed.append(current)
                    if current.preferences != (old.preferences if old else {}):
                        events.append(recipient_id)
            rows = [RecipientRow.of(client, each) for each in changed]
            written = await self._write_in_parts(rows, events)
            pending = {row.id: pending[row.id] for row in rows if row.id not in written}
        return [results[position] for position in range(len(changes))]

    async def _write_in_parts(self, rows: list[RecipientRow], events: list[str]) -> set[str]:
        """An import's batch is larger than one statement's, and PostgreSQL gives each statement only one core."""
        parts = batched(rows, max(self._database.batch_size, _SMALLEST_PART), strict=False)
        return set().union(*await asyncio.gather(*(self._write(list(part), events) for part in parts)))

    async def _write(self, rows: list[RecipientRow], events: list[str]) -> set[str]:
        """The ids of those that were based on the stored version."""
        statement = _WRITE(people=rows, events=events, event=PREFERENCES_CHANGED)
        return {row[0] for row in await self._database.fetch(*statement)}
