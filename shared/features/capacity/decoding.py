"""Bounds the time and the memory that JSON takes once it is decoded."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from shared.features.capacity.shares import Shares
from shared.features.capacity.threads import in_thread
from shared.model.intake import count_values

MAX_DECODED_BYTES = 48 * 1024 * 1024
_BYTES_PER_VALUE = 200
#: At most 40 values, since each may be an address that is slow to check.
_LIGHT = 8192


def decoded_size(body: bytes) -> int:
    """An estimate, made without decoding it."""
    return len(body) + _BYTES_PER_VALUE * count_values(body)


def is_light(body: bytes) -> bool:
    """Whether it is quick enough to read on the event loop."""
    return len(body) <= _LIGHT and decoded_size(body) <= _LIGHT


class Decoding(Shares):
    def __init__(self) -> None:
        super().__init__(MAX_DECODED_BYTES)
        #: By client, for pieces of arrays. One is prepared while the other is in the database.
        self.storing: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(2))

    @asynccontextmanager
    async def read[Value](
        self, client: str, body: bytes, read: Callable[[bytes], Value]
    ) -> AsyncIterator[Value]:
        """Gives `read(body)`, which counts toward the client's share until the block ends."""
        if is_light(body):
            yield read(body)
            return
        async with self.holding(client, await in_thread(client, decoded_size, body)):
            value = await in_thread(client, read, body)
            del body
            yield value
