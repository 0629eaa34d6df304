"""Content that is stored apart from its notification: a broadcast's, and a sensitive one's."""

import asyncio
from typing import Any, NamedTuple

import sqlalchemy as sa

from shared.db.batcher import Batcher
from shared.db.database import Database
from shared.db.query import Query
from shared.db.schema import broadcasts, sensitive_contents
from shared.model.broadcast import BroadcastState
from shared.model.keys import broadcast_keys
from shared.model.notification import Notification

#: A pause or a cancel reaches every process within this time.
STATE_LIFE = 0.25
_MAX_KEPT_LENGTH = 8_000_000

_b, _s = broadcasts.c, sensitive_contents.c
_SENSITIVE = Query(sa.select(_s.key, _s.body).where(_s.key == sa.any_(sa.bindparam("keys"))))
_body = sa.case((sa.bindparam("with_body", type_=sa.Boolean), _b.body))
_BROADCAST = Query(sa.select(_b.state, _body).where(_b.key == sa.bindparam("key")))


class Shared(NamedTuple):
    state: BroadcastState
    content: dict[str, Any]


class Contents:
    def __init__(self, database: Database) -> None:
        self._database = database
        #: Takes a key. None if it has been wiped.
        self.sensitive = Batcher(self._sensitive, 50).submit
        #: Both by a broadcast's key.
        self._readings: dict[str, asyncio.Task[Shared | None]] = {}
        self._kept: dict[str, dict[str, Any]] = {}
        self._kept_length = 0

    async def of_broadcast(self, key: str) -> Shared | None:
        """Takes the key of one of its notifications."""
        key = broadcast_keys(key)[0]
        if not (reading := self._readings.get(key)):
            reading = self._readings[key] = asyncio.create_task(self._read(key))
        return reading.result() if reading.done() else await asyncio.shield(reading)

    async def _read(self, key: str) -> Shared | None:
        try:
            content = self._kept.get(key)
            for state, body in await self._database.run(_BROADCAST, key=key, with_body=content is None):
                return Shared(BroadcastState(state), content or self._keep(key, body))
            return None
        finally:
            asyncio.get_running_loop().call_later(STATE_LIFE, self._readings.pop, key)

    def _keep(self, key: str, body: str) -> dict[str, Any]:
        if self._kept_length > _MAX_KEPT_LENGTH:
            self._kept, self._kept_length = {}, 0
        self._kept_length += len(body)
        return self._kept.setdefault(key, Notification.known_part_of(body).content())

    async def _sensitive(self, keys: list[str]) -> list[dict[str, Any] | None]:
        found = dict(await self._database.run(_SENSITIVE, keys=keys))
        return [Notification.known_part_of(found[key]).content() if key in found else None for key in keys]
