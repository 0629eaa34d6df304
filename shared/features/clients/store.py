"""Clients and the address hashes of their keys."""

from datetime import datetime
from typing import NamedTuple

from shared.db.batcher import Batcher
from shared.db.database import Database
from shared.model.client import Client
from shared.model.units import Rate, parse_rate

_VALID = "coalesce(valid_until > now(), true)"

_BY_KEY = f"""
SELECT key_hash, name, rate, callback_url FROM client_keys k JOIN clients c ON c.name = k.client
WHERE key_hash = ANY($1::bytea[]) AND {_VALID}
"""

_ADD = """
WITH added AS (
    INSERT INTO clients (name, rate, callback_url) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING RETURNING name
)
INSERT INTO client_keys (key_hash, client) SELECT $4, name FROM added RETURNING 1
"""

_UPDATE = "UPDATE clients SET rate = $2, callback_url = $3 WHERE name = $1"

_REPLACE_KEYS = """
WITH ending AS (
    UPDATE client_keys SET valid_until = least(valid_until, now() + $3::float8 * interval '1 second')
    WHERE client = $1
)
INSERT INTO client_keys (key_hash, client) SELECT $2, $1 WHERE $2::bytea IS NOT NULL
"""

_LIST = f"""
SELECT name, rate, callback_url, created_at, (SELECT count(*) FROM client_keys WHERE client = name AND {_VALID})
FROM clients ORDER BY name
"""


class ClientRecord(NamedTuple):
    client: Client
    created_at: datetime
    valid_keys: int


class ClientStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.by_key = Batcher(self._by_key, database.batch_size).submit

    async def add(self, client: Client, hash_key: bytes) -> bool:
        return bool(await self._database.fetch(_ADD, *_columns(client), hash_key))

    async def update(self, client: Client) -> None:
        await self._database.fetch(_UPDATE, *_columns(client))

    async def replace_keys(self, name: str, new_hash: bytes | None, overlap: float) -> None:
        """The present keys stop working after `overlap` seconds."""
        await self._database.fetch(_REPLACE_KEYS, name, new_hash, overlap)

    async def exists(self, name: str) -> bool:
        return bool(await self._database.fetch("SELECT 1 FROM clients WHERE name = $1", name))

    async def all(self) -> list[ClientRecord]:
        return [ClientRecord(_client(*row[:3]), *row[3:]) for row in await self._database.fetch(_LIST)]

    async def _by_key(self, key_hashes: list[bytes]) -> list[Client | None]:
        found = {
            key_hash: _client(*rest) for key_hash, *rest in await self._database.fetch(_BY_KEY, key_hashes)
        }
        return [found.get(key_hash) for key_hash in key_hashes]


def _columns(client: Client) -> tuple[str, str | None, str | None]:
    return client.name, str(client.rate) if client.rate else None, client.callback_url


def _client(name: str, rate: str | None, callback_url: str | None) -> Client:
    limit: Rate | None = parse_rate(rate) if rate else None
    return Client(name, limit, callback_url)
