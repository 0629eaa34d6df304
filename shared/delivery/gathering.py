"""Under load, new messages are published in batches: RabbitMQ, the workers and PostgreSQL then do less for each."""

import asyncio
import math

INTERVAL = 0.05
#: The requests in one interval that make the next one gather its messages.
BUSY_FROM = 40


class Gathering:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._requests = 0
        self._ends_at = -math.inf
        self._end: asyncio.Task[None] | None = None

    def join(self) -> asyncio.Task[None] | None:
        """What one request's messages should wait for, if anything."""
        if (now := self._loop.time()) >= self._ends_at:
            is_busy = self._requests >= BUSY_FROM and now < self._ends_at + INTERVAL
            self._end = self._loop.create_task(asyncio.sleep(INTERVAL)) if is_busy else None
            self._requests, self._ends_at = 0, now + INTERVAL
        self._requests += 1
        return self._end
