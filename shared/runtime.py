"""Builds everything that a gateway or a worker runs on, and closes it again."""

import asyncio
import gc
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from typing import Any

import uvloop

from shared.actions.accept import Acceptor
from shared.actions.access import Keys
from shared.actions.cancel import Canceller
from shared.actions.dead_queue import DeadQueue
from shared.actions.dispatch import Dispatcher
from shared.actions.erase import Eraser
from shared.actions.inline import InlineSender
from shared.actions.letters import Letters
from shared.actions.report import Reporter
from shared.actions.suppress import Suppressions
from shared.actions.templates.service import Templates
from shared.actions.validate import validate
from shared.broker.inspector import Inspector
from shared.broker.publisher import Publisher
from shared.broker.topology import lanes_of
from shared.channels.registry import Channels
from shared.delivery.deliver import Courier
from shared.delivery.evidence import Evidence
from shared.delivery.journal import Journal
from shared.delivery.pacing import Pacer
from shared.delivery.rates import RateLimits, rates_in_force
from shared.delivery.tally import Tallies
from shared.model.errors import BrokerUnavailableError, StoreUnavailableError
from shared.model.notification import Notification
from shared.monitoring.gauges import scrape
from shared.monitoring.telling import Teller
from shared.monitoring.watch import Watch
from shared.settings import (
    AlertSettings,
    BrokerSettings,
    DatabaseSettings,
    DeliverySettings,
    LogSettings,
    SigningSettings,
    load,
)
from shared.store.claims import Claims
from shared.store.clients import ClientStore
from shared.store.database import Database
from shared.store.incidents import Incidents
from shared.store.intake import Intake
from shared.store.letters import LetterStore
from shared.store.lookup import Lookup
from shared.store.outbox import Outbox
from shared.store.pacing import PacingStore
from shared.store.refusals import RefusalStore
from shared.store.routes import Routes
from shared.store.statistics import Statistics
from shared.store.suppressions import SuppressionStore
from shared.telemetry.logs import configure_logs
from shared.telemetry.metrics import Metrics
from shared.telemetry.traces import Tracer, open_tracer

Loop = Coroutine[Any, Any, None]


class Runtime:
    def __init__(self, database: Database, channels: Channels, tracer: Tracer) -> None:
        self.broker_settings = broker = load(BrokerSettings)
        self.delivery_settings = delivery = load(DeliverySettings)
        self.secret_keys = load(SigningSettings).keys
        self.database, self.channels, self.tracer = database, channels, tracer
        self.metrics = metrics = Metrics(channels)

        self.claims = claims = Claims(database, delivery.claim_lease)
        self.incidents = Incidents(database)
        self.lookup = Lookup(database)
        self.outbox = Outbox(database)
        self.routes = Routes(database)
        self.statistics = Statistics(database)
        pacing, opt_outs = PacingStore(database), SuppressionStore(database)

        self.publisher = publisher = Publisher(broker, metrics)
        self.inspector = Inspector(broker)
        self.dispatcher = dispatcher = Dispatcher(publisher, self.outbox, tracer)
        self.dead_queue = DeadQueue(database, broker, publisher)

        rates = RateLimits(pacing, rates_in_force(channels, delivery.rate_limits))
        # One destination that starts to hang must leave half of the prefetch to the others.
        self.pacer = Pacer(pacing, rates, ceiling=max(1, broker.prefetch // 2))
        self.tallies = Tallies(self.statistics)
        journal = Journal(claims, self.tallies, metrics)
        self.refusals = RefusalStore(database)
        self.evidence = Evidence(self.refusals)
        tries = len(broker.retry_delays) + 1
        self.courier = Courier(channels, claims, self.pacer, journal, tracer, delivery, self.evidence, tries)

        self.keys = Keys(ClientStore(database))
        self.templates = Templates(database, channels)
        self.inline = InlineSender(self.courier, dispatcher)
        self.acceptor = Acceptor(
            channels,
            Intake(database),
            self.lookup,
            rates,
            self.templates,
            dispatcher,
            self.inline,
            claims.lease,
            metrics,
            tracer,
        )
        self.reporter = Reporter(self.lookup, channels)
        self.canceller = Canceller(database)
        self.eraser = Eraser(database, channels)
        self.letters = Letters(LetterStore(database), self.reporter)
        self.suppressions = Suppressions(opt_outs, channels)

        alerts = load(AlertSettings)
        self._watch = Watch(database, self.inspector, publisher, lanes_of(broker), alerts)
        self._teller = Teller(database, self.inspector, channels, alerts)

    def validate(self, raw: Any) -> Notification:
        return validate(raw, self.channels, self.broker_settings.lanes)

    async def scrape(self) -> bytes:
        return await scrape(self.metrics, self.inspector, self.database)

    def loops(self) -> list[Loop]:
        parts = (
            self.publisher,
            self.dispatcher,
            self.pacer,
            self.courier.leases,
            self.tallies,
            self.evidence,
            self._watch,
            self._teller,
        )
        return [part.run() for part in parts]


@asynccontextmanager
async def open_runtime(
    service: str, check_queues: Callable[[BrokerSettings], Loop]
) -> AsyncIterator[Runtime]:
    """Raises SetupError for what only the operator can mend. A server that is merely down is waited for."""
    async with AsyncExitStack() as stack:
        database = await stack.enter_async_context(aclosing(Database(load(DatabaseSettings))))
        stack.push_async_callback((channels := Channels()).close)
        stack.callback((tracer := open_tracer(service)).close)
        runtime = Runtime(database, channels, tracer)
        stack.push_async_callback(runtime.templates.close)
        stack.push_async_callback(runtime.inspector.aclose)
        with suppress(StoreUnavailableError):
            await database.check_schema()
        with suppress(BrokerUnavailableError):
            await check_queues(runtime.broker_settings)
        await stack.enter_async_context(in_background(*runtime.loops()))
        with suppress(TimeoutError):
            await asyncio.wait_for(runtime.publisher.connected.wait(), 0.5)
        yield runtime
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(runtime.dispatcher.finish(), runtime.tallies.flush()), 1.5)


@asynccontextmanager
async def in_background(*loops: Loop) -> AsyncIterator[list[asyncio.Task[None]]]:
    """Runs endless loops beside the block. If one crashes, so does the block: half a process must not live on."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(loop) for loop in loops]
            yield tasks
            for task in tasks:
                task.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def run_service(name: str, main: Callable[[], Loop]) -> None:
    configure_logs(name, load(LogSettings).log_level)
    # What has been imported lives for ever, so no collection needs to scan it.
    gc.freeze()
    uvloop.run(main())
