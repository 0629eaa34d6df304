"""Builds everything that a gateway or a worker runs on, and closes it again."""

import asyncio
import gc
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

import uvloop

from shared.actions.accept import Acceptor
from shared.actions.dispatch import Dispatcher
from shared.actions.report import Reporter
from shared.broker.admin import Admin, administer
from shared.broker.link import CONNECT_TIMEOUT
from shared.broker.publisher import Publisher
from shared.channels.registry import Channels
from shared.delivery.deliver import Courier
from shared.delivery.pacing import Pacer
from shared.delivery.rates import RateLimits
from shared.model.errors import BrokerUnavailableError, StoreUnavailableError
from shared.settings import BrokerSettings, DatabaseSettings, DeliverySettings, LogSettings, load
from shared.store.claims import Claims
from shared.store.database import Database
from shared.store.intake import Intake
from shared.store.lookup import Lookup
from shared.store.outbox import Outbox
from shared.store.pacing import PacingStore
from shared.store.routes import Routes
from shared.telemetry.logs import configure_logs
from shared.telemetry.metrics import Metrics


class Runtime:
    def __init__(self, database: Database, channels: Channels) -> None:
        self.broker_settings = load(BrokerSettings)
        self.delivery_settings = delivery = load(DeliverySettings)
        self.database = database
        self.channels = channels
        self.metrics = metrics = Metrics()
        self.claims = Claims(database, delivery.claim_lease)
        self.outbox = Outbox(database)
        self.routes = Routes(database)
        self.publisher = Publisher(self.broker_settings, metrics)
        self.dispatcher = Dispatcher(self.publisher, self.outbox)
        pacing = PacingStore(database)
        # One destination that starts to hang must leave half of the prefetch to the others.
        ceiling = max(1, self.broker_settings.prefetch // 2)
        self.pacer = Pacer(pacing, RateLimits(pacing, channels, delivery.rate_limits), ceiling)
        self.courier = Courier(channels, self.claims, self.pacer, delivery, metrics)
        self.acceptor = Acceptor(
            Intake(database), self.dispatcher, self.courier, delivery.claim_lease, metrics
        )
        self.reporter = Reporter(Lookup(database), channels)


@asynccontextmanager
async def open_runtime(check_queues: Callable[[Admin], Coroutine[Any, Any, None]]) -> AsyncIterator[Runtime]:
    """Raises SetupError for what only the operator can mend. A server that is merely down is waited for."""
    async with aclosing(Database(load(DatabaseSettings))) as database:
        channels = Channels()
        try:
            runtime = Runtime(database, channels)
            with suppress(StoreUnavailableError):
                await database.check_schema()
            with suppress(BrokerUnavailableError):
                async with administer(runtime.broker_settings, CONNECT_TIMEOUT) as admin:
                    await check_queues(admin)
            async with in_background(
                runtime.publisher.run(),
                runtime.dispatcher.run(),
                runtime.pacer.run(),
                runtime.courier.leases.run(),
            ):
                with suppress(TimeoutError):
                    await asyncio.wait_for(runtime.publisher.connected.wait(), 0.5)
                yield runtime
                with suppress(TimeoutError):
                    await asyncio.wait_for(runtime.dispatcher.finish(), 1.5)
        finally:
            await channels.close()


@asynccontextmanager
async def in_background(*loops: Coroutine[Any, Any, None]) -> AsyncIterator[list[asyncio.Task[None]]]:
    """Runs endless loops beside the block. If one crashes, so does the block: half a process must not live on."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(loop) for loop in loops]
            yield tasks
            for task in tasks:
                task.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def run_service(name: str, main: Callable[[], Coroutine[Any, Any, None]]) -> None:
    configure_logs(name, load(LogSettings).log_level)
    # Nearly everything made from here on dies by reference count; frequent collections would only rescan it.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    uvloop.run(main())
