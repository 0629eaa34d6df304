"""Keeps the `dlq` queue in agreement with its table.

RabbitMQ cannot delete one message from the middle of a queue. So a sweep takes them all out: a dead letter that is
still in the table is published again, another program's message is added to the table, and the rest are dropped.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from shared.broker.admin import Admin, administer
from shared.broker.drain import drain
from shared.broker.messages import Incoming, dead_letter_message
from shared.broker.publisher import Confirm, Publisher
from shared.broker.topology import DEAD_QUEUE
from shared.db.database import Database
from shared.db.leader_lease import LeaderLease
from shared.features.dead_letters.outbox import DeadLetterOutbox
from shared.features.dead_letters.store import DeadLetterStore
from shared.lifecycle.outbox import PUBLISH_GRACE
from shared.lifecycle.retries import Retries
from shared.model.errors import BrokerUnavailableError, SetupError, StoreUnavailableError
from shared.settings import BrokerSettings

_PAGE = 500
_SWEEP_LEASE = 10.0

#: What follows every removal from the table. Takes the seconds to wait, and says whether `dlq` agrees by then.
Sweep = Callable[[float], Awaitable[bool]]
SWEEP_TIMEOUT = 10.0


class DeadLetterQueue:
    def __init__(self, database: Database, settings: BrokerSettings, publisher: Publisher) -> None:
        self._settings = settings
        self._publisher = publisher
        self._store = DeadLetterStore(database)
        self._outbox = DeadLetterOutbox(database)
        self._retries = Retries(database)
        self._lease = LeaderLease(database, "sweep", _SWEEP_LEASE)
        self._lock = asyncio.Lock()
        self._last_complete_began = float("-inf")
        self._sweeps: set[asyncio.Task[bool]] = set()

    async def publish_due(self) -> bool:
        """Publishes a page of the dead letters that are due. True if there may be more."""
        due = await self._outbox.take(_PAGE)
        confirms = await asyncio.gather(
            *(self._publisher.publish(dead_letter_message(*item)) for item in due)
        )

        def ids(confirm: Confirm, *, replaying: bool) -> list[str]:
            pairs = zip(due, confirms, strict=True)
            return [dead.id for (dead, _), got in pairs if (got, dead.replaying) == (confirm, replaying)]

        if due:
            await self._outbox.clear(
                ids(Confirm.STORED, replaying=False),
                ids(Confirm.STORED, replaying=True),
                ids(Confirm.REFUSED, replaying=True),
            )
        return len(due) > 1 and set(confirms) == {Confirm.STORED}

    async def sweep_in_background(self, seconds: float) -> bool:
        """A `Sweep` that goes on after the wait. If it fails, a worker will notice and repeat it."""

        async def sweep() -> bool:
            with suppress(BrokerUnavailableError, StoreUnavailableError, SetupError):
                await self.sweep()
                return True
            return False

        self._sweeps.add(task := asyncio.create_task(sweep()))
        task.add_done_callback(self._sweeps.discard)
        await asyncio.wait([task], timeout=seconds)
        return task.done() and task.result()

    async def sweep(self, advance: Callable[[int], object] = int) -> None:
        """Safe to interrupt. Waits for any other process's sweep to end first."""
        asked_at = time.monotonic()
        async with self._lock:
            # All who asked while one sweep ran are served by the next.
            if self._last_complete_began > asked_at:
                return
            began = time.monotonic()
            while not await self._lease.hold():  # noqa: ASYNC110 - another process's lease can only be polled
                await asyncio.sleep(0.5)
            try:
                async with administer(self._settings, timeout=None) as admin:
                    await self._sweep(admin, advance)
                self._last_complete_began = began
            finally:
                await self._lease.release()

    async def _sweep(self, admin: Admin, advance: Callable[[int], object]) -> None:
        await admin.require([DEAD_QUEUE])
        depth = await admin.depth(DEAD_QUEUE)
        if depth is None or depth.consumers:
            raise SetupError(f"another program consumes {DEAD_QUEUE}, so it was left as it is")
        started = (await self._store.counts()).at

        async def reconcile(messages: list[Incoming]) -> None:
            await self._store.republish_drained(
                [each.dead_letter_id for each in messages if each.dead_letter_id], started
            )
            foreign = [each.foreign_dead_letter() for each in messages if not each.dead_letter_id]
            await asyncio.gather(*map(self._retries.dead_letter, foreign))
            await self._lease.hold()
            await self.publish_due()
            advance(len(messages))

        await drain(admin, DEAD_QUEUE, reconcile, depth.messages)
        await self._store.republish_missing(started)
        while await self.publish_due():
            await self._lease.hold()
        # Other processes may be publishing the last pages. The wait is bounded, as new dead letters may keep coming.
        with suppress(TimeoutError):
            async with asyncio.timeout(PUBLISH_GRACE + 1):
                while await self._store.any_unpublished():
                    await self.publish_due()
                    await asyncio.sleep(0.05)
