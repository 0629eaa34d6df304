"""Rebuilds the queues' contents from the rows. On a healthy system the extra copies send nothing."""

import asyncio
from contextlib import aclosing

from shared.broker.admin import administer
from shared.broker.topology import DEAD_QUEUE, queues_of
from shared.settings import BrokerSettings, DatabaseSettings, load
from shared.store.database import Database
from shared.store.outbox import Outbox


def reconcile() -> str:
    return asyncio.run(_reconcile())


async def mark_everything() -> int:
    """Puts every unfinished notification back in the outbox, and counts them."""
    async with aclosing(Database(load(DatabaseSettings))) as database:
        await database.check_schema()
        return await Outbox(database).mark_unfinished()


async def _reconcile() -> str:
    settings = load(BrokerSettings)
    async with administer(settings) as admin:
        await admin.require(queues_of(settings))
        dead_queue = await admin.depth(DEAD_QUEUE)
    notifications = await mark_everything()
    async with aclosing(Database(load(DatabaseSettings))) as database:
        letters = await Outbox(database).mark_letters(present=dead_queue.messages if dead_queue else 0)
    return f"Marked {notifications:,} unfinished notifications and {letters:,} dead letters; workers will queue them."
