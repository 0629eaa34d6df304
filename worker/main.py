"""Runs a worker, and stops it in order: take no more, finish what has begun, park the rest, close."""

import asyncio
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import NamedTuple

from shared.broker.admin import administer
from shared.broker.consumer import Consumer
from shared.broker.rebuild import require_none_unfinished
from shared.broker.reconnect import CONNECT_TIMEOUT
from shared.broker.topology import Lane, lanes_of
from shared.features.notifications.callbacks import CallbackStore
from shared.lifecycle.replay import Replays
from shared.lifecycle.retries import Retries
from shared.lifecycle.schedule_changes import ScheduleChanges
from shared.model.errors import SetupError
from shared.monitoring.health import Probe, check_health
from shared.runtime import Loop, Runtime, in_background, open_runtime, run_service
from shared.settings import BrokerSettings, RetentionSettings, load
from shared.telemetry.logs import get_logger
from worker.consumers.batch import BatchConsumer, needs_body
from worker.consumers.dead_letters import DeadLetterWriter
from worker.consumers.direct import DirectMessages
from worker.consumers.retry import RetryConsumer
from worker.jobs.callbacks import Callbacks
from worker.jobs.dlq import keep_dlq_in_agreement
from worker.jobs.outbox import publishing_dead_letters, releasing
from worker.jobs.poller import PAGE, Job, Poller, in_pages, waking
from worker.jobs.retention import prune
from worker.probes import serving_probes

#: On top of the send timeout, for committing the last outcome.
_COMMIT_GRACE = 1.0


class Consumers(NamedTuple):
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


def run(wanted: Consumers, host: str, port: int | None) -> None:
    run_service("worker", partial(_work, wanted, host, port))


async def _work(wanted: Consumers, host: str, port: int | None) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with AsyncExitStack() as stack:
        runtime = await stack.enter_async_context(open_runtime("worker", partial(_check_queues, wanted)))
        consumers = _consumers(runtime, wanted)
        if port:
            needed = {consumer.queue: _probe(consumer) for consumer in consumers}
            health = partial(
                check_health, runtime.database, needed, {"broker": lambda: runtime.publisher.failure}
            )
            await stack.enter_async_context(serving_probes(host, port, health, runtime.keys, runtime.scrape))
        await stack.enter_async_context(in_background(*_jobs(runtime, wanted)))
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


async def _check_queues(wanted: Consumers, settings: BrokerSettings) -> None:
    async with administer(settings, wanted.lanes(settings), CONNECT_TIMEOUT) as admin:
        await require_none_unfinished(admin)
        await admin.require(admin.queues)
        await admin.require_no_differences()


def _consumers(runtime: Runtime, wanted: Consumers) -> list[Consumer]:
    broker, claims, outbox = runtime.broker_settings, runtime.claims, runtime.outbox
    retries, isolation = Retries(runtime.database), asyncio.Lock()
    dead_letters = DeadLetterWriter(retries, runtime.statistics_buffer, runtime.metrics)
    consumers = []
    for lane in wanted.lanes(broker):
        if wanted.batch:
            direct = DirectMessages(
                lane, runtime.keys.default_client, runtime.validate, runtime.acceptor, dead_letters
            )
            batch = BatchConsumer(
                claims,
                outbox,
                runtime.delivery,
                runtime.channels,
                broker.delivery_limit,
                isolation,
                direct.adopt,
                partial(runtime.dispatcher.is_congested, lane.name),
            )
            waiting = runtime.delivery.sender.count_waiting
            consumers.append(
                Consumer(broker, runtime.metrics, lane.work_queue, batch.handle, needs_body, waiting)
            )
        if wanted.retry:
            retry = RetryConsumer(
                lane,
                broker.retry_delays,
                claims.lease,
                retries,
                outbox,
                runtime.publisher,
                dead_letters,
                runtime.tracer,
            )
            consumers.append(Consumer(broker, runtime.metrics, lane.router_queue, retry.handle))
    return consumers


def _jobs(runtime: Runtime, wanted: Consumers) -> list[Loop]:
    database, broker = runtime.database, runtime.publisher
    callbacks = Callbacks(
        CallbackStore(database),
        runtime.acceptor,
        runtime.broker_settings.lanes,
        runtime.keys.default_client,
        runtime.preferences,
        runtime.digest_items,
    )
    jobs = [
        waking(lambda due: due.outbox, runtime.dispatcher.wake),
        publishing_dead_letters(runtime.dead_letter_queue, broker),
        waking(lambda due: due.broadcasts, runtime.expander.wake),
        in_pages(lambda due: due.expiry, runtime.cancellation.expire),
        in_pages(lambda due: due.sensitive_contents, runtime.cancellation.wipe_expired),
        in_pages(lambda due: due.callbacks, callbacks.accept_due),
        in_pages(lambda due: due.doubted_refusals, Replays(database).revert_refusals),
        Job(lambda due: due.digests, lambda _: runtime.digest_closer.step(PAGE)),
        in_pages(lambda due: due.schedule_changes, ScheduleChanges(database).apply),
    ]
    if wanted.batch:
        jobs.append(releasing(runtime.releaser, runtime.dispatcher, broker))
    return [
        Poller(database, jobs).run(),
        keep_dlq_in_agreement(database, runtime.inspector, runtime.dead_letter_queue),
        prune(database, load(RetentionSettings).retention),
    ]


def _probe(consumer: Consumer) -> Probe:
    return lambda: consumer.failure
