"""The metrics that describe the whole system, read when a process is scraped."""

import asyncio
import math

from shared.broker.inspector import Inspector
from shared.model.errors import BrokerUnavailableError, StoreUnavailableError
from shared.store.statistics import Statistics
from shared.telemetry.metrics import Metrics

_COUNTED_MARKS = 100_000


async def scrape(metrics: Metrics, inspector: Inspector, statistics: Statistics) -> bytes:
    await asyncio.gather(_read_broker(metrics, inspector), _read_database(metrics, statistics))
    return metrics.render()


async def _read_broker(metrics: Metrics, inspector: Inspector) -> None:
    try:
        depths = await inspector.survey()
    except BrokerUnavailableError:
        depths = {}
    metrics.up.labels("broker").set(bool(depths))
    metrics.queue_messages.clear()
    metrics.queue_consumers.clear()
    for queue, depth in depths.items():
        metrics.queue_messages.labels(queue).set(depth.messages if depth else 0)
        metrics.queue_consumers.labels(queue).set(depth.consumers if depth else 0)


async def _read_database(metrics: Metrics, statistics: Statistics) -> None:
    try:
        marks, age = await statistics.overdue(_COUNTED_MARKS)
    except StoreUnavailableError:
        metrics.up.labels("database").set(0)
        metrics.outbox_due.set(math.nan)
        metrics.outbox_age.set(math.nan)
    else:
        metrics.up.labels("database").set(1)
        metrics.outbox_due.set(marks)
        metrics.outbox_age.set(age)
