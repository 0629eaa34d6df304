"""Keeps made-up keys, each of which costs a query, from using up the database's connections."""

import asyncio

from gateway.http.limits import overloaded
from shared.features.clients.access import Identity, Keys

MAX_WAITING = 200
_MAX_WAIT = 2.0
_MAX_REMEMBERED = 10_000


class KeyChecks:
    """Keys that have not been valid in this process before are looked up one at a time."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._configured: dict[str, Identity] = {}
        self._once_valid: set[int] = set()
        self._waiting: dict[str, asyncio.Task[Identity | None]] = {}
        self._turn = asyncio.Lock()

    async def identify(self, authorization: str) -> Identity | None:
        if identity := self._configured.get(authorization):
            return identity
        if not authorization or hash(authorization) in self._once_valid:
            return await self._keys.identify(authorization)
        if identity := self._keys.configured(authorization):
            # Only the usual spelling, as there is no end to the others.
            if authorization == f"Bearer {authorization[7:].strip()}":
                self._configured[authorization] = identity
            return identity
        if authorization not in self._waiting:
            if len(self._waiting) >= MAX_WAITING:
                raise overloaded()
            self._waiting[authorization] = asyncio.create_task(self._look_up(authorization))
        return await asyncio.shield(self._waiting[authorization])

    async def _look_up(self, authorization: str) -> Identity | None:
        try:
            # During an outage, each in the queue would wait out a timeout of its own.
            async with asyncio.timeout(_MAX_WAIT):
                await self._turn.acquire()
            try:
                identity = await self._keys.identify(authorization)
            finally:
                self._turn.release()
        except TimeoutError:
            raise overloaded() from None
        finally:
            del self._waiting[authorization]
        if identity:
            if len(self._once_valid) >= _MAX_REMEMBERED:
                self._once_valid.clear()
            self._once_valid.add(hash(authorization))
        return identity
