"""Builds everything that a gateway or a worker runs on, and closes it again."""

import asyncio
import gc
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from functools import partial
from typing import Any, cast

import uvloop

from shared import settings
from shared.broker.consumer import MAX_SUBSCRIPTIONS
from shared.broker.inspector import Inspector
from shared.broker.publisher import Publisher
from shared.broker.topology import lanes_of
from shared.broker.wakeups import Wakeups
from shared.channels.email.channel import Email
from shared.db.database import Database
from shared.delivery.attachments import Attachments
from shared.delivery.deliver import Delivery
from shared.delivery.dispatch import STANDBY_DELAY, Dispatcher
from shared.delivery.publish import OutboxPublisher
from shared.delivery.recorder import AttemptRecorder
from shared.delivery.refusal_store import RefusalStore
from shared.delivery.refusals import RefusalChecker
from shared.delivery.sender import Sender
from shared.delivery.statistics.buffer import StatisticsBuffer
from shared.delivery.statistics.store import Statistics
from shared.delivery.throttling.breakers import Breakers
from shared.delivery.throttling.capacity import Capacity
from shared.delivery.throttling.destinations import Destinations
from shared.delivery.throttling.outages import Outages
from shared.delivery.throttling.rates import RateLimits, rates_in_force
from shared.delivery.throttling.release import Releaser
from shared.delivery.throttling.store import ThrottlingStore
from shared.features.alertmanager.service import Composer
from shared.features.broadcasts.expander import Expander
from shared.features.broadcasts.service import Broadcasts
from shared.features.broadcasts.store import BroadcastStore
from shared.features.categories.limits import Limits
from shared.features.categories.service import Categories
from shared.features.clients.access import Keys
from shared.features.clients.store import ClientStore
from shared.features.dead_letters.queue import DeadLetterQueue
from shared.features.dead_letters.service import DeadLetters
from shared.features.dead_letters.store import DeadLetterStore
from shared.features.digests.closer import DigestCloser
from shared.features.digests.content import DigestContent
from shared.features.inbox.limits import StreamLimits, stream_budget
from shared.features.inbox.service import Inboxes
from shared.features.inbox.store import InboxStore
from shared.features.inbox.streams import Streams
from shared.features.notifications.accept import Acceptor
from shared.features.notifications.addressing import Addressing
from shared.features.notifications.cancel import Canceller
from shared.features.notifications.contents import Contents
from shared.features.notifications.display import Display
from shared.features.notifications.inline import InlineSender
from shared.features.notifications.prepare import Preparation
from shared.features.notifications.rendering import Renderer
from shared.features.notifications.report import Reporter
from shared.features.notifications.rows import Rows
from shared.features.notifications.seen import Seen
from shared.features.notifications.storage import Storage
from shared.features.notifications.store import Lookup
from shared.features.notifications.validate import validate
from shared.features.preferences.service import PreferenceService
from shared.features.preferences.store import OptOutStore
from shared.features.preferences.tokens import Tokens
from shared.features.privacy.deletion import Deletion
from shared.features.privacy.deletion_store import DeletionStore
from shared.features.privacy.erase import Eraser
from shared.features.privacy.recipient_export import RecipientExport
from shared.features.recipients.devices import Devices
from shared.features.recipients.service import Recipients
from shared.features.recipients.store import RecipientStore
from shared.features.recipients.topics import Topics
from shared.features.suppressions.service import Suppressions
from shared.features.suppressions.store import SuppressionStore
from shared.features.templates.service import Templates
from shared.lifecycle.acceptance import Acceptance
from shared.lifecycle.addressees import Addressees
from shared.lifecycle.cancellation import Cancellation
from shared.lifecycle.claims import Claims
from shared.lifecycle.digest_items import DigestItems
from shared.lifecycle.expansion import Expansion
from shared.lifecycle.open_digests import OpenDigests
from shared.lifecycle.outbox import Outbox
from shared.lifecycle.seen import SeenStore
from shared.model.errors import BrokerUnavailableError, StoreUnavailableError
from shared.model.recipient import INBOX
from shared.monitoring.evaluator import AlertEvaluator
from shared.monitoring.gauges import scrape
from shared.monitoring.incidents import Incidents
from shared.monitoring.notifier import AlertNotifier
from shared.net.open_files import raise_limit, socket_budget
from shared.providers.base import Provider
from shared.providers.inbox import InboxProvider
from shared.providers.registry import open_providers
from shared.settings import load
from shared.telemetry.logs import configure_logs
from shared.telemetry.metrics import Metrics
from shared.telemetry.traces import Tracer, open_tracer

Loop = Coroutine[Any, Any, None]


class Runtime:
    def __init__(
        self, database: Database, providers: Mapping[str, Provider], tracer: Tracer, refill_delay: float = 0.0
    ) -> None:
        self.broker_settings = broker = load(settings.BrokerSettings)
        self.delivery_settings = delivery = load(settings.DeliverySettings)
        self.secret_keys = load(settings.SigningSettings).keys
        self.database, self.providers, self.tracer = database, providers, tracer
        self.channels = channels = {name: provider.channel for name, provider in providers.items()}
        self.metrics = metrics = Metrics(channels)
        self.validate = partial(validate, channels=channels, lanes=broker.lanes, defer_html=True)

        self.claims = claims = Claims(database, delivery.claim_lease)
        self.incidents = Incidents(database)
        self.lookup = Lookup(database)
        self.outbox = outbox = Outbox(database)
        self.statistics = Statistics(database)
        throttling, opt_outs = ThrottlingStore(database), SuppressionStore(database)

        self.publisher = publisher = Publisher(broker, metrics)
        self.inspector = Inspector(broker)
        self.outbox_publisher = entries = OutboxPublisher(publisher, outbox, tracer)
        self.dispatcher = dispatcher = Dispatcher(
            database, outbox, publisher, entries, broker.max_queue_length, refill_delay
        )
        self.dead_letter_queue = DeadLetterQueue(database, broker, publisher)

        self.rates = rates = RateLimits(throttling, rates_in_force(providers, delivery.rate_limits))
        outages = Outages(throttling, outbox, delivery.send_timeout)
        breakers = Breakers(throttling, outages, delivery.max_wait)
        # One subscription's prefetch always stays free of calls.
        capacity = Capacity(calls := min((MAX_SUBSCRIPTIONS - 1) * broker.prefetch, socket_budget()))
        destinations = Destinations(capacity, ceiling=max(1, broker.prefetch // 2))
        self.releaser = Releaser(outbox, destinations, breakers, rates, capacity)
        self.statistics_buffer = StatisticsBuffer(self.statistics)
        refusal_checker = RefusalChecker(RefusalStore(database))
        # The same one, so that an email's text and its header share a signature.
        self.links = cast(Email, channels["email"]).links
        self.templates = templates = Templates(database, channels, self.links)
        self.categories = categories = Categories(database, channels)
        self.topics = Topics(database)
        people, contents = RecipientStore(database), Contents(database)
        devices = Devices(people, channels)
        self.recipients = Recipients(people, devices, channels)
        self.cancellation = cancellation = Cancellation(database, delivery.send_timeout)
        self.seen = Seen(SeenStore(database), self.lookup, cancellation)
        wakeups = Wakeups(broker)
        inbox_store = InboxStore(database, wakeups.send)
        self.inboxes = Inboxes(inbox_store, self.seen, wakeups.send)
        cast(InboxProvider, providers[INBOX]).store = inbox_store.add
        self.digest_items = DigestItems(database)
        digests = DigestContent(self.digest_items, contents, templates, channels)
        preparation = Preparation(
            channels,
            contents,
            Addressees(database),
            cancellation,
            templates,
            capacity,
            Limits(database),
            digests,
            delivery.time_zone,
        )
        self.delivery = Delivery(
            channels,
            providers,
            claims,
            Sender(breakers, destinations, capacity, rates, Attachments(database), tracer, delivery),
            AttemptRecorder(claims, self.statistics_buffer, metrics),
            refusal_checker,
            tracer,
            len(broker.retry_delays) + 1,
            preparation.prepare,
            devices.forget,
        )

        self.keys = Keys(
            ClientStore(database), load(settings.AccessSettings), load(settings.CallbackSettings)
        )
        sweep = self.dead_letter_queue.sweep_in_background
        self.eraser = Eraser(database, channels, delivery.send_timeout, sweep)
        self.deletion = Deletion(DeletionStore(database), people, opt_outs, self.eraser)
        self.inline = InlineSender(self.delivery, dispatcher)
        rows = Rows(channels, claims.lease, self.secret_keys)
        self.digest_closer = DigestCloser(
            OpenDigests(database), people, categories, rows, delivery.time_zone, dispatcher.wake
        )
        addressing = Addressing(people, categories, bool(self.secret_keys), self.deletion.erase_orphans)
        storage = Storage(
            Acceptance(database),
            Acceptance(database),
            dispatcher,
            self.inline,
            rows,
            addressing,
            devices,
            metrics,
        )
        renderer = Renderer(channels, templates, storage)
        self.acceptor = Acceptor(self.lookup, rates, addressing, renderer, storage, tracer)
        broadcasts, expansion = BroadcastStore(database), Expansion(database)
        self.expander = Expander(broadcasts, expansion, cancellation, dispatcher)
        self.broadcasts = Broadcasts(
            broadcasts, self.expander, expansion, people, categories, templates, rates, channels, broker.lanes
        )
        display = Display(contents, people, templates, categories, digests)
        self.reporter = Reporter(self.lookup, channels, display.fill_in)
        self.recipient_export = RecipientExport(
            people, self.topics, opt_outs, self.inboxes, self.reporter, channels
        )
        self.canceller = Canceller(database, delivery.send_timeout, sweep)
        self.dead_letters = DeadLetters(database, self.reporter, channels, broker.lanes, broker, sweep)
        self.suppressions = Suppressions(opt_outs, channels, self.keys)
        self.preferences = PreferenceService(self.recipients, categories, OptOutStore(database), channels)
        self.tokens = Tokens(self.secret_keys, self.links, people, ClientStore(database))
        self.streams = Streams(inbox_store, self.tokens, wakeups, StreamLimits(stream_budget(calls)))
        self.composer = Composer(channels, self.templates, self.validate)

        alerts = load(settings.AlertSettings)
        recent = DeadLetterStore(database).groups_since
        evaluator = AlertEvaluator(database, self.inspector, publisher, lanes_of(broker), recent, alerts)
        notifier = AlertNotifier(database, self.inspector, providers, alerts, delivery.send_timeout)
        self.scrape = partial(scrape, metrics, self.inspector, database)

        sending = (publisher, entries, dispatcher, breakers, outages, destinations, claims, refusal_checker)
        others = (self.expander, self.statistics_buffer, evaluator, notifier, wakeups, self.streams)
        self.loops = [part.run for part in (*sending, *others)]


@asynccontextmanager
async def open_runtime(
    service: str, check_queues: Callable[[settings.BrokerSettings], Loop]
) -> AsyncIterator[Runtime]:
    """Raises SetupError for what only the operator can fix. A server that is merely down is waited for."""
    async with AsyncExitStack() as stack:
        database = await stack.enter_async_context(aclosing(Database(load(settings.DatabaseSettings))))
        providers = await stack.enter_async_context(open_providers(load))
        stack.callback((tracer := open_tracer(service)).close)
        runtime = Runtime(database, providers, tracer, STANDBY_DELAY if service == "worker" else 0.0)
        stack.push_async_callback(runtime.templates.close)
        stack.push_async_callback(runtime.inspector.aclose)
        with suppress(StoreUnavailableError):
            await database.check_schema()
        with suppress(BrokerUnavailableError):
            await check_queues(runtime.broker_settings)
        await stack.enter_async_context(in_background(*(run() for run in runtime.loops)))
        with suppress(TimeoutError):
            await asyncio.wait_for(runtime.publisher.connected.wait(), 0.5)
        yield runtime
        with suppress(TimeoutError):
            last_writes = asyncio.gather(runtime.outbox_publisher.finish(), runtime.statistics_buffer.flush())
            await asyncio.wait_for(last_writes, 1.5)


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
    configure_logs(name, load(settings.LogSettings).log_level)
    raise_limit()
    # What has been imported lives for ever, so no collection needs to scan it.
    gc.freeze()
    uvloop.run(main())
