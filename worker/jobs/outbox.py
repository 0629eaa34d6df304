"""Publishes the outbox entries that are due, and makes parked rows due as there is room for them."""

import asyncio

from shared.broker.publisher import Publisher
from shared.db.batcher import MAX_BATCH_BYTES
from shared.delivery.publish import OutboxPublisher
from shared.delivery.throttling.rates import RateLimits
from shared.delivery.throttling.throttle import Throttle
from shared.features.dead_letters.queue import DeadLetterQueue
from shared.lifecycle.due_work import DueWork
from shared.lifecycle.outbox import Outbox
from worker.jobs.poller import PAGE, Job

_PAUSE_AFTER_FAILURE = 1.0


def publishing(outbox: Outbox, entries: OutboxPublisher, dlq: DeadLetterQueue, broker: Publisher) -> Job:
    async def step(_: DueWork) -> bool:
        if not broker.connected.is_set():
            return False
        messages = await outbox.take(PAGE)
        if not await entries.publish(messages):
            # The queue is full or missing, or the broker has gone. The entries fall due again by themselves.
            await asyncio.sleep(_PAUSE_AFTER_FAILURE)
        was_full = len(messages) == PAGE or sum(len(message.body) for message in messages) >= MAX_BATCH_BYTES
        return await dlq.publish_due() or was_full

    return Job(lambda due: due.outbox, step)


def releasing(outbox: Outbox, throttle: Throttle, rates: RateLimits, broker: Publisher, then: Job) -> Job:
    """Only for a worker that sends: no other knows how fast the destinations answer."""

    async def step(due: DueWork) -> bool:
        # What is released while the broker is away would all come back at once.
        if broker.failure is None:
            # Also while nothing is parked, so that room does not pile up.
            counts = throttle.end_period()
            if due.parked and (counts := counts | await rates.releasable()):
                await outbox.release(counts)
                then.wakeup.set()
        return False

    return Job(lambda _: True, step)
