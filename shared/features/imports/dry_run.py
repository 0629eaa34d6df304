"""A store for a dry run: it reads PostgreSQL, and keeps its own writes in a temporary file."""

import json
import sqlite3
from collections.abc import Collection

from shared.db.database import Database
from shared.db.recipient_writes import RecipientRow
from shared.features.recipients.store import RecipientStore
from shared.model.recipient import Recipient, read_recipient

_TABLES = """
CREATE TABLE recipients (id TEXT PRIMARY KEY, body BLOB);
CREATE TABLE addresses (hash TEXT, id TEXT, PRIMARY KEY (hash, id)) WITHOUT ROWID;
"""
_AMONG = "IN (SELECT value FROM json_each(?))"


class DryRunStore(RecipientStore):
    """For one client. A later row sees what an earlier one would have done, so the counts are those of a real run."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        # A nameless database is a temporary file.
        self._written = sqlite3.connect("")
        self._written.executescript(_TABLES)

    def close(self) -> None:
        self._written.close()

    async def holders(
        self, client: str | None, address_hashes: Collection[str]
    ) -> list[tuple[str, Recipient]]:
        stored = {each.id: each for _, each in await super().holders(client, address_hashes)}
        ids = self._written.execute(f"SELECT id FROM addresses WHERE hash {_AMONG}", [_array(address_hashes)])
        found = stored | self._own([*stored, *(row[0] for row in ids)])
        wanted = set(address_hashes)
        return [(client or "", each) for each in found.values() if wanted & {c.hash for c in each.contacts}]

    async def _read(self, wanted: list[tuple[str, str]]) -> list[Recipient | None]:
        own = self._own(ids := [recipient_id for _, recipient_id in wanted])
        return list(map(own.get, ids, await super()._read(wanted), strict=True))

    async def _write(self, rows: list[RecipientRow], events: list[str]) -> set[str]:
        self._written.executemany("REPLACE INTO recipients VALUES (?, ?)", [(r.id, r.body) for r in rows])
        addresses = [(each, row.id) for row in rows for each in row.address_hashes.split(",")]
        self._written.executemany("REPLACE INTO addresses VALUES (?, ?)", addresses)
        return {row.id for row in rows}

    def _own(self, ids: Collection[str]) -> dict[str, Recipient]:
        rows = self._written.execute(f"SELECT id, body FROM recipients WHERE id {_AMONG}", [_array(ids)])
        return {recipient_id: read_recipient(body) for recipient_id, body in rows}


def _array(texts: Collection[str]) -> str:
    return json.dumps(list(texts))
