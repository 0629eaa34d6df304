"""The metrics that describe the whole system, read when a process is scraped."""

import asyncio
import math
from contextlib import suppress

from shared.broker.inspector import Inspector
from shared.db.database import Database
from shared.lifecycle.outbox import Outbox
from shared.model.errors import BrokerUnavailableError, StoreUnavailableError
from shared.monitoring.write_check import check_writes
from shared.telemetry.metrics import Metrics

_MAX_COUNTED_ENTRIES = 100_000


async def scrape(metrics: Metrics, inspector: Inspector, database: Database) -> bytes:
    await asyncio.gather(_read_broker(metrics, inspector), _read_database(metrics, database))
    return metrics.render()


async def _read_broker(metrics: Metrics, inspector: Inspector) -> None:
    try:
        depths = await inspector.depths()
    except BrokerUnavailableError:
        depths = {}
    metrics.up.labels("broker").set(bool(depths))
    metrics.queue_messages.clear()
    metrics.queue_consumers.clear()
    for queue, depth in depths.items():
        metrics.queue_messages.labels(queue).set(depth.messages if depth else 0)
        metrics.queue_consumers.labels(queue).set(depth.consumers if depth else 0)


async def _read_database(metrics: Metrics, database: Database) -> None:
    entries, age, parked, up = math.nan, math.nan, math.nan, False
    with suppress(StoreUnavailableError):
        entries, age, _ = await Outbox(database).overdue(_MAX_COUNTED_ENTRIES)
        parked = await Outbox(database).count_parked(_MAX_COUNTED_ENTRIES)
        await check_writes(database)
        up = True
    metrics.up.labels("database").set(up)
    metrics.outbox_due.set(entries)
    metrics.outbox_parked.set(parked)
    metrics.outbox_age.set(age)
