"""Sweeps `dlq` when it differs from its table. One worker at a time does this."""

import asyncio
from contextlib import suppress

from shared.broker.inspector import Inspector
from shared.broker.topology import DEAD_QUEUE
from shared.db.database import Database
from shared.db.leader_lease import LeaderLease
from shared.features.dead_letters.queue import DeadLetterQueue
from shared.features.dead_letters.store import DeadLetterStore
from shared.model.errors import BrokerUnavailableError, SetupError, StoreUnavailableError
from shared.telemetry.logs import get_logger

_INTERVAL = 5.0

log = get_logger("Housekeeping")


async def keep_dlq_in_agreement(database: Database, inspector: Inspector, queue: DeadLetterQueue) -> None:
    lease, store = LeaderLease(database, "compare-dlq", 3 * _INTERVAL), DeadLetterStore(database)
    disagreements = 0
    while True:
        await asyncio.sleep(_INTERVAL)
        with suppress(StoreUnavailableError, BrokerUnavailableError, SetupError):
            agrees = not await lease.hold() or await _agrees(inspector, store)
            # Once may be someone browsing the queue, or a queue too busy to answer.
            disagreements = 0 if agrees else disagreements + 1
            if disagreements >= 2:
                disagreements = 0
                log.info("Sweeping dlq, which differs from its table")
                await queue.sweep()


async def _agrees(inspector: Inspector, store: DeadLetterStore) -> bool:
    """Counted on both sides of the look at the queue, so that dead letters on their way there do not matter."""
    before = await store.counts()
    depth = (await inspector.depths())[DEAD_QUEUE]
    if depth is None or depth.consumers or before.published <= depth.messages <= before.total:
        return True
    return before.published <= depth.messages <= (await store.counts()).total
