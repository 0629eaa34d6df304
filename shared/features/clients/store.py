"""Clients and the hashes of their keys."""

from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from shared.db.batcher import Batcher
from shared.db.database import Database
from shared.db.query import NOW, Query
from shared.db.schema import client_keys, clients
from shared.model.client import Client
from shared.model.units import parse_rate

_c, _k = clients.c, client_keys.c
_CLIENT = (_c.name, _c.rate, _c.callback_url)
_IS_VALID_KEY = (_k.client == _c.name) & sa.func.coalesce(_k.valid_until > NOW, True)
_BY_KEY = Query(
    sa.select(_k.key_hash, *_CLIENT).where(_k.key_hash == sa.any_(sa.bindparam("hashes")), _IS_VALID_KEY)
)
_HAS_ENDED = _k.valid_until <= NOW
_GENERATIONS = Query(
    sa.select(_k.client, sa.func.count().filter(_HAS_ENDED))
    .where(_k.client == sa.any_(sa.bindparam("names")))
    .group_by(_k.client)
    .having(sa.func.count().filter(_HAS_ENDED) < sa.func.count())
)


class ClientRecord(NamedTuple):
    client: Client
    created_at: datetime
    valid_keys: int


class ClientStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.by_key = Batcher(self._by_key, database.batch_size).submit
        #: Takes a name. How many of its keys have ended; None if it has no valid one.
        self.key_generation = Batcher(self._key_generations, database.batch_size).submit

    async def add(self, client: Client, key_hash: bytes) -> bool:
        added = insert(clients).values(_row(client)).on_conflict_do_nothing().returning(_c.name).cte()
        key = insert(client_keys).from_select(["client", "key_hash"], sa.select(added, sa.literal(key_hash)))
        return bool(await self._database.run(key.returning(_k.client)))

    async def update(self, client: Client) -> None:
        await self._database.run(clients.update().filter_by(name=client.name).values(_row(client)))

    async def replace_keys(self, name: str, new_hash: bytes | None, overlap: float) -> None:
        """The present keys stop working after `overlap` seconds."""
        until = sa.func.least(_k.valid_until, NOW + timedelta(seconds=overlap))
        ending = client_keys.update().filter_by(client=name).values(valid_until=until)
        new = insert(client_keys).values(client=name, key_hash=new_hash)
        await self._database.run(new.add_cte(ending.cte()) if new_hash else ending)

    async def exists(self, name: str) -> bool:
        return bool(await self._database.run(sa.select(_c.name).filter_by(name=name)))

    async def all(self) -> list[ClientRecord]:
        keys = sa.select(sa.func.count()).where(_IS_VALID_KEY).correlate(clients).scalar_subquery()
        rows = await self._database.run(sa.select(*_CLIENT, _c.created_at, keys).order_by(_c.name))
        return [ClientRecord(_client(*row[:3]), *row[3:]) for row in rows]

    async def _by_key(self, hashes: list[bytes]) -> list[Client | None]:
        found = {row[0]: _client(*row[1:]) for row in await self._database.run(_BY_KEY, hashes=hashes)}
        return [found.get(key_hash) for key_hash in hashes]

    async def _key_generations(self, names: list[str]) -> list[int | None]:
        return list(map(dict(await self._database.run(_GENERATIONS, names=list(set(names)))).get, names))


def _row(client: Client) -> dict[str, object]:
    return client._asdict() | {"rate": client.rate and str(client.rate)}


def _client(name: str, rate: str | None, callback_url: str | None) -> Client:
    return Client(name, parse_rate(rate) if rate else None, callback_url)
