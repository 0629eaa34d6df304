"""Builds what the operator's commands run on. They use PostgreSQL and RabbitMQ directly, and need no gateway."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from typing import Any

import typer
import uvloop
from pydantic import SecretStr

from shared.broker.publisher import Publisher
from shared.channels.base import Channel
from shared.channels.contacts import channel_named
from shared.db.database import Database, open_database
from shared.features.clients.service import find_client
from shared.features.clients.store import ClientStore
from shared.features.dead_letters.queue import DeadLetterQueue
from shared.features.dead_letters.service import DeadLetters
from shared.features.notifications.cancel import Canceller
from shared.features.notifications.report import Reporter
from shared.features.notifications.store import Lookup
from shared.features.privacy.erase import Eraser
from shared.features.recipients.store import RecipientStore
from shared.lifecycle.outbox import Outbox
from shared.model.errors import BrokerUnavailableError, SetupError
from shared.model.notification import DEFAULT_CLIENT
from shared.providers.registry import build_channels
from shared.settings import BrokerSettings, DeliverySettings, LaneSettings, Section, load
from shared.telemetry.logs import silence_logs
from shared.telemetry.metrics import Metrics
from tidings.discovery import running_devs
from tidings.operating import progress
lazy from shared.features.imports.service import Importer, open_importer


class ServerUrls(Section):
    database_url: SecretStr | None = None
    amqp_url: SecretStr | None = None


class Services:
    """Each is built on first use, so that a fault in settings that a command does not need cannot stop it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.clients, self.outbox = ClientStore(database), Outbox(database)

    @cached_property
    def channels(self) -> Mapping[str, Channel]:
        return build_channels(load)

    @cached_property
    def reporter(self) -> Reporter:
        return Reporter(Lookup(self._database), self.channels)

    @cached_property
    def canceller(self) -> Canceller:
        return Canceller(self._database, load(DeliverySettings).send_timeout, self.try_sweep)

    @cached_property
    def eraser(self) -> Eraser:
        return Eraser(self._database, self.channels, load(DeliverySettings).send_timeout, self.try_sweep)

    @cached_property
    def dead_letters(self) -> DeadLetters:
        lanes, broker = load(LaneSettings).lanes, None
        with suppress(SetupError):
            broker = load(BrokerSettings)
        return DeadLetters(self._database, self.reporter, self.channels, lanes, broker, self.try_sweep)

    @cached_property
    def recipients(self) -> RecipientStore:
        return RecipientStore(self._database)

    def importer(self, client: str, *, dry_run: bool) -> AbstractContextManager[Importer]:
        return open_importer(self._database, self.channels, client, dry_run=dry_run)

    async def existing_client(self, given: str) -> str:
        name = given.strip().lower()
        return name if name == DEFAULT_CLIENT else (await find_client(self.clients, name)).name

    def check_channel(self, name: str | None) -> None:
        if name:
            channel_named(name, self.channels, "--channel")

    async def try_sweep(self, _seconds: float = 0) -> bool:
        """A `Sweep` that waits to the end, as it cannot outlive the command. The table's change stands anyway."""
        try:
            await self.sweep()
        except (BrokerUnavailableError, SetupError) as error:
            advice = "The dlq queue was left as it is; a worker will bring it into line."
            typer.echo(f"tidings: {error}. {advice}", err=True)
            return False
        return True

    async def sweep(self) -> None:
        settings = load(BrokerSettings)
        publisher = Publisher(settings, Metrics())
        publishing = asyncio.create_task(publisher.run())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(publisher.connected.wait(), 2)
            with progress("Sweeping the dlq queue") as advance:
                await DeadLetterQueue(self._database, settings, publisher).sweep(advance)
        finally:
            publishing.cancel()
            await asyncio.wait([publishing])


def operate[Result](command: Callable[[Services], Awaitable[Result]]) -> Result:
    async def main() -> Result:
        async with open_database() as database:
            return await command(Services(database))

    return run(main)


def run[Result](main: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
    silence_logs()
    fall_back_on_dev()
    return uvloop.run(main())


def fall_back_on_dev() -> None:
    """If the settings name no server, those of a running `tidings dev` are used."""
    if not any(dict(load(ServerUrls)).values()) and (devs := running_devs()):
        if len(devs) > 1:
            raise SetupError("more than one `tidings dev` is running; stop all but one")
        os.environ.update(devs[0].settings)
