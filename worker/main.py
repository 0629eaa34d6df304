"""Runs a worker, and stops it in order: take no more, finish what has begun, park the rest, close."""

import asyncio
import signal
from contextlib import AsyncExitStack
from functools import partial

from shared.broker.admin import Admin
from shared.broker.consumer import Consumer
from shared.broker.topology import lanes_of, queues_of
from shared.monitoring.health import Probe, check_health
from shared.runtime import Runtime, in_background, open_runtime, run_service
from shared.telemetry.logs import get_logger
from worker.batch import BatchConsumer
from worker.graveyard import Graveyard
from worker.probes import serving_probes
from worker.relay import Relay
from worker.retry import RetryConsumer

#: On top of the send timeout, for committing the last outcome.
_COMMIT_GRACE = 1.0


def run(*, batch: bool, retry: bool, host: str, port: int | None) -> None:
    run_service("worker", partial(_work, batch, retry, host, port))


async def _work(batch: bool, retry: bool, host: str, port: int | None) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with AsyncExitStack() as stack:
        runtime = await stack.enter_async_context(open_runtime(_check_queues))
        relay = Relay(runtime, recalls=batch)
        consumers = _consumers(runtime, Graveyard(runtime, relay.wake), batch, retry)
        if port:
            needed = {consumer.queue: _probe(consumer) for consumer in consumers}
            wanted = {"publisher": lambda: runtime.publisher.trouble}
            health = partial(check_health, runtime.database, needed, wanted)
            await stack.enter_async_context(serving_probes(host, port, health, runtime.metrics))
        running = await stack.enter_async_context(
            in_background(relay.run(), *(each.run() for each in consumers))
        )
        get_logger("Bootstrap").info("The worker has started", queues=[each.queue for each in consumers])
        await stopping.wait()

        log = get_logger("Shutdown")
        log.info("The worker is stopping")
        runtime.courier.stop()
        for consumer in consumers:
            consumer.stop()
        if consumers:
            timeout = runtime.delivery_settings.send_timeout + _COMMIT_GRACE
            if (await asyncio.wait(running[1:], timeout=timeout))[1]:
                log.warning("Some messages were not settled in time; they will be delivered again")
    log.info("The worker has stopped")


async def _check_queues(admin: Admin) -> None:
    await admin.require(queues_of(admin.settings))
    await admin.require_no_differences()


def _consumers(runtime: Runtime, graveyard: Graveyard, batch: bool, retry: bool) -> list[Consumer]:
    consume = partial(Consumer, runtime.broker_settings, runtime.metrics)
    suspects = asyncio.Lock()
    consumers = []
    for lane in lanes_of(runtime.broker_settings):
        if batch:
            consumers.append(
                consume(lane.work_queue, BatchConsumer(runtime, lane, graveyard, suspects).handle)
            )
        if retry:
            consumers.append(consume(lane.router_queue, RetryConsumer(runtime, lane, graveyard).handle))
    return consumers


def _probe(consumer: Consumer) -> Probe:
    return lambda: consumer.trouble
