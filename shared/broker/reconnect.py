"""Keeps one connection to RabbitMQ alive, by plain reconnection: the library restores no state by itself."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import Any, cast

import aiormq
from yarl import URL

from shared.broker.failures import BugLog, classify, is_own_cancellation, unexpected
from shared.broker.lenient import keep_numbers_exact, read_leniently
from shared.broker.wire import Connection
from shared.model.errors import BrokerUnavailableError, SetupError
from shared.settings import BrokerSettings
from shared.telemetry.logs import get_logger

CONNECT_TIMEOUT = 5.0
RECONNECT_PAUSE = 0.5
#: The broker takes back a frozen process's messages after two or three missed heartbeats.
HEARTBEAT = 5

log = get_logger("HealthCheck")

read_leniently()
keep_numbers_exact()

# Their records quote whole messages, and repeat what is reported here.
for _library in ("aiormq", "aio_pika", "pamqp"):
    logging.getLogger(_library).setLevel(logging.CRITICAL + 1)


def amqp_urls(settings: BrokerSettings, role: str) -> list[URL]:
    """One for each node of a cluster, to be tried in order."""
    try:
        urls = [URL(url.get_secret_value()) for url in settings.amqp_url]
    except ValueError:
        raise SetupError("TIDINGS_AMQP_URL is unreadable; percent-encode its user and password") from None
    return [url.with_query({"heartbeat": HEARTBEAT, "name": f"tidings {role}", **url.query}) for url in urls]


class Reconnector:
    """Runs `session` on a new channel after each failure, until it returns."""

    def __init__(self, settings: BrokerSettings, role: str, *, confirms: bool) -> None:
        self.failure: str | None = None
        self.last_error: BaseException | None = None
        self._urls = amqp_urls(settings, role)
        self._role = role
        self._confirms = confirms
        self._bugs = BugLog(log, "The broker connection failed unexpectedly", role=role)
        self._reported: set[type[Exception]] = set()

    async def run(self, session: Callable[[aiormq.Channel], Awaitable[None]]) -> None:
        for url in itertools.cycle(self._urls):
            connection = Connection(url)
            try:
                async with asyncio.timeout(CONNECT_TIMEOUT):
                    await connection.connect()
                    channel = await connection.channel(publisher_confirms=self._confirms)
                await session(cast(aiormq.Channel, channel))
                return
            except (Exception, asyncio.CancelledError) as error:
                if is_own_cancellation():
                    raise asyncio.CancelledError from None
                self._report(error)
            finally:
                await connection.close_or_abort()
            await asyncio.sleep(RECONNECT_PAUSE)

    def recovered(self) -> None:
        if self.failure is not None:
            log.info("The broker is back", role=self._role)
            self.failure = self.last_error = None
            self._reported.clear()

    def _report(self, error: BaseException) -> None:
        failure = classify(error)
        if failure is None:
            self._bugs.report(error)
        elif type(failure) not in self._reported:
            self._reported.add(type(failure))
            message = "The broker refuses Tidings" if isinstance(failure, SetupError) else "Lost the broker"
            log.error(message, role=self._role, cause=str(failure))
        self.failure, self.last_error = str(failure or unexpected(error)), error


async def wait_while_open(
    channel: aiormq.Channel, *others: asyncio.Future[Any], timeout: float | None = None
) -> None:
    """Waits for one of `others` or the timeout, and raises if the channel closes first."""
    closing = channel.closing
    try:
        await asyncio.wait([closing, *others], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if closing.done():
            closing.result()
            raise BrokerUnavailableError("RabbitMQ closed the channel")
    finally:
        closing.cancel()
