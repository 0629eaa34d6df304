"""Lets a few of one person's requests run at a time, so that they cannot take all the database's connections."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from gateway.http.problems import RETRY_SOON, HttpError

MAX_IN_PROGRESS = 64
_MAX_RUNNING = 3


@dataclass
class _Person:
    requests: int = 0
    running: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_MAX_RUNNING))


class Turns:
    def __init__(self) -> None:
        self._people: dict[str, _Person] = {}

    @asynccontextmanager
    async def taking(self, key: str) -> AsyncIterator[None]:
        person = self._people.setdefault(key, _Person())
        if person.requests >= MAX_IN_PROGRESS:
            raise HttpError(429, f"A person may have {MAX_IN_PROGRESS} requests in progress.", RETRY_SOON)
        person.requests += 1
        try:
            async with person.running:
                yield
        finally:
            person.requests -= 1
            if not person.requests:
                del self._people[key]
