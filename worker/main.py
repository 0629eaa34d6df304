"""Runs a worker, and stops it in order: take no more, finish what has begun, park the rest, close."""

import asyncio
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import NamedTuple

from shared.broker.admin import administer
from shared.broker.consumer import Consumer
from shared.broker.link import CONNECT_TIMEOUT
from shared.broker.rebuild import require_none_unfinished
from shared.broker.topology import Lane, lanes_of
from shared.model.errors import SetupError
from shared.monitoring.health import Probe, check_health
from shared.runtime import Runtime, in_background, open_runtime, run_service
from shared.settings import BrokerSettings
from shared.telemetry.logs import get_logger
from worker.consumers.batch import BatchConsumer
from worker.consumers.retry import RetryConsumer
from worker.jobs.maintenance import chores
from worker.jobs.outbox import Relay
from worker.probes import serving_probes

#: On top of the send timeout, for committing the last outcome.
_COMMIT_GRACE = 1.0


class Job(NamedTuple):
    batch: bool
    retry: bool
    lane_names: Sequence[str]

    def lanes(self, settings: BrokerSettings) -> list[Lane]:
        own = lanes_of(settings)
        chosen = list(dict.fromkeys(map(Lane, self.lane_names))) or own
        for lane in chosen:
            if self.batch and lane not in own:
                raise SetupError(
                    f"`{lane.name}` is not in TIDINGS_LANES; another program's lane takes `--only retry`"
                )
        return chosen


def run(job: Job, host: str, port: int | None) -> None:
    run_service("worker", partial(_work, job, host, port))


async def _work(job: Job, host: str, port: int | None) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with AsyncExitStack() as stack:
        runtime = await stack.enter_async_context(open_runtime("worker", partial(_check_queues, job)))
        consumers = _consumers(runtime, job)
        if port:
            needed = {consumer.queue: _probe(consumer) for consumer in consumers}
            health = partial(
                check_health, runtime.database, needed, {"broker": lambda: runtime.publisher.trouble}
            )
            await stack.enter_async_context(serving_probes(host, port, health, runtime))
        await stack.enter_async_context(
            in_background(*chores(runtime), *Relay(runtime, recalls=job.batch).loops())
        )
        consuming = await stack.enter_async_context(in_background(*(each.run() for each in consumers)))
        get_logger("Bootstrap").info("The worker has started", queues=[each.queue for each in consumers])
        await stopping.wait()

        log = get_logger("Shutdown")
        log.info("The worker is stopping")
        runtime.delivery.stop()
        for consumer in consumers:
            consumer.stop()
        timeout = runtime.delivery_settings.send_timeout + _COMMIT_GRACE
        if consuming and (await asyncio.wait(consuming, timeout=timeout))[1]:
            log.warning("Some messages were not settled in time; they will be delivered again")
    log.info("The worker has stopped")


async def _check_queues(job: Job, settings: BrokerSettings) -> None:
    async with administer(settings, job.lanes(settings), CONNECT_TIMEOUT) as admin:
        await require_none_unfinished(admin)
        await admin.require(admin.queues)
        await admin.require_no_differences()


def _consumers(runtime: Runtime, job: Job) -> list[Consumer]:
    consume = partial(Consumer, runtime.broker_settings, runtime.metrics)
    suspects = asyncio.Lock()
    consumers = []
    for lane in job.lanes(runtime.broker_settings):
        if job.batch:
            consumers.append(consume(lane.work_queue, BatchConsumer(runtime, lane, suspects).handle))
        if job.retry:
            consumers.append(consume(lane.router_queue, RetryConsumer(runtime, lane).handle))
    return consumers


def _probe(consumer: Consumer) -> Probe:
    return lambda: consumer.trouble
