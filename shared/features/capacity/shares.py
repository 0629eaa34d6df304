"""Divides a limited resource among clients."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary


class Shares:
    """A client may hold twice what is left free: two thirds if it is alone, and there is always some for the next."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.total = 0
        self._held: defaultdict[str, int] = defaultdict(int)
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._freed: asyncio.Event | None = None

    def fits(self, client: str, amount: int) -> bool:
        return self._held[client] + amount <= 2 * (self._limit - self.total - amount)

    def add(self, client: str, amount: int) -> None:
        self.total += amount
        self._held[client] += amount

    def remove(self, client: str, amount: int) -> None:
        self.total -= amount
        self._held[client] -= amount
        if self._freed:
            self._freed.set()
            self._freed = None

    async def wait(self, client: str, amount: int) -> None:
        """Until it fits, in order of arrival. More than a share counts as one, or it would wait for ever."""
        amount = min(amount, self._limit // 2)
        async with self._queues.setdefault(client, asyncio.Lock()):
            while not self.fits(client, amount):
                self._freed = self._freed or asyncio.Event()
                await self._freed.wait()

    async def acquire(self, client: str, amount: int) -> int:
        """Returns what must be removed afterwards."""
        await self.wait(client, amount)
        self.add(client, amount := min(amount, self._limit // 2))
        return amount

    @asynccontextmanager
    async def holding(self, client: str, amount: int) -> AsyncIterator[None]:
        amount = await self.acquire(client, amount)
        try:
            yield
        finally:
            self.remove(client, amount)
