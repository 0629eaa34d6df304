"""Publishes with confirms, on a connection that consumes nothing: an alarm blocks publishers' connections."""

import asyncio
import time
from enum import StrEnum
from typing import Any, cast
from uuid import uuid4

from aiormq import Channel
from aiormq.abc import AbstractChannel
from aiormq.exceptions import ChannelAccessRefused, DeliveryError

from shared.broker.admin import Depth
from shared.broker.failures import BugLog, is_own_cancellation
from shared.broker.frames import publish_frames
from shared.broker.messages import Outgoing
from shared.broker.reconnect import CONNECT_TIMEOUT, RECONNECT_PAUSE, Reconnector, wait_while_open
from shared.broker.wire import Connection
from shared.model.errors import BrokerUnavailableError
from shared.settings import BrokerSettings
from shared.telemetry.logs import get_logger
from shared.telemetry.metrics import Metrics

_STALLED_AFTER = 1.0
#: A channel that has confirmed nothing for the first of these, or skipped one for the second, is replaced.
_MAX_SILENCE = 5.0
_MAX_CONFIRM_AGE = 30.0

log = get_logger("HealthCheck")


class Confirm(StrEnum):
    STORED = "stored"
    REFUSED = "refused"  # the queue is full or missing, or the message cannot be written
    UNKNOWN = "unknown"  # the connection is gone; the broker may or may not have it


async def _is_blocked(channel: Channel) -> bool:
    try:
        async with asyncio.timeout(0):
            await channel.connection.ready()
    except TimeoutError:
        return True
    return False


class Publisher:
    def __init__(self, settings: BrokerSettings, metrics: Metrics) -> None:
        self._reconnector = Reconnector(settings, "publisher", confirms=True)
        self._metrics = metrics
        self._bugs = BugLog(log, "A message could not be published")
        self._loop = asyncio.get_running_loop()
        self._channel: Channel | None = None
        self._asking: dict[str, AbstractChannel] = {}
        self._in_flight: dict[str, tuple[float, list[asyncio.Future[None]]]] = {}
        self._last_progress = 0.0
        self.connected = asyncio.Event()
        #: Whether it is connected to a broker whose quorum queues have priorities.
        self.has_priorities = False

    @property
    def failure(self) -> str | None:
        if self._channel is None:
            return self._reconnector.failure or "not connected to RabbitMQ yet"
        return "RabbitMQ is not confirming messages" if self._silence() > _STALLED_AFTER else None

    async def run(self) -> None:
        await self._reconnector.run(self._session)

    async def wait_for_reconnection(self) -> None:
        """For after an UNKNOWN, which can come a moment before the lost connection is noticed."""
        await asyncio.sleep(RECONNECT_PAUSE)
        await self.connected.wait()

    async def publish(self, message: Outgoing[Any]) -> Confirm:
        """Waits for as long as the broker stalls, so a caller that cannot wait runs this in a task."""
        if not self._in_flight:
            self._last_progress = time.monotonic()
        # aiormq matches a return to its publish by message id, so equal ids must go one at a time.
        if not (message_id := message.properties.message_id):
            message_id = message.properties.message_id = uuid4().hex
        while message_id in self._in_flight:
            _, followers = self._in_flight[message_id]
            followers.append(self._loop.create_future())
            await followers[-1]
        self._in_flight[message_id] = (time.monotonic(), [])
        try:
            confirm = await self._send(message)
        finally:
            self._last_progress = time.monotonic()
            for follower in self._in_flight.pop(message_id)[1]:
                if not follower.done():
                    follower.set_result(None)
        self._metrics.published(message.queue, confirm).inc()
        return confirm

    async def depth(self, queue: str) -> Depth | None:
        """None if the queue is missing or the broker does not answer. Ask for one queue once at a time."""
        if (publishing := self._channel) is None:
            return None
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                # A channel for each queue, since asking for one that is missing closes it.
                channel = self._asking.get(queue)
                if channel is None or channel.is_closed:
                    channel = self._asking[queue] = await publishing.connection.channel(
                        publisher_confirms=False
                    )
                found = await channel.queue_declare(queue, passive=True)
        except Exception, asyncio.CancelledError:
            if is_own_cancellation():
                raise
            return None
        return Depth(found.message_count or 0, found.consumer_count or 0)

    async def _send(self, message: Outgoing[Any]) -> Confirm:
        if (channel := self._channel) is None or channel.is_closed:
            return Confirm.UNKNOWN
        try:
            properties = message.properties.marshal()
        except Exception as error:
            self._bugs.report(error)
            return Confirm.REFUSED
        frames = publish_frames(
            channel.number, message.queue, properties, message.body, channel.max_content_size
        )
        cast(Connection, channel.connection).write(frames)
        # As `basic_publish` does, so that aiormq matches the broker's answer.
        tag = channel.delivery_tag = channel.message_id_delivery_tag[message.properties.message_id] = (
            channel.delivery_tag + 1
        )
        answer = channel.confirmations[tag] = self._loop.create_future()
        try:
            return Confirm.STORED if await answer else Confirm.UNKNOWN
        except DeliveryError:
            return Confirm.REFUSED
        finally:
            del channel.message_id_delivery_tag[message.properties.message_id]

    def _silence(self) -> float:
        return time.monotonic() - self._last_progress if self._in_flight else 0.0

    def _is_stuck(self, unblocked_for: float) -> bool:
        now = time.monotonic()
        oldest = next((started for started, _ in self._in_flight.values()), now)
        return (
            min(unblocked_for, self._silence()) > _MAX_SILENCE
            or min(unblocked_for, now - oldest) > _MAX_CONFIRM_AGE
        )

    async def _session(self, channel: Channel) -> None:
        if isinstance(self._reconnector.last_error, ChannelAccessRefused):
            # Only a publish shows whether the permission has been granted since. This one reaches no queue.
            async with asyncio.timeout(CONNECT_TIMEOUT):
                await channel.basic_publish(b"")
        self._channel = channel
        self.has_priorities = not str(channel.connection.server_properties.get("version", "3.")).startswith(
            "3."
        )
        self._last_progress = time.monotonic()
        self._reconnector.recovered()
        self.connected.set()
        try:
            unblocked_since = time.monotonic()
            while not self._is_stuck(time.monotonic() - unblocked_since):
                await wait_while_open(channel, timeout=1)
                # A broker in an alarm confirms as soon as it ends, and would block a new connection too.
                if await _is_blocked(channel):
                    unblocked_since = time.monotonic()
            raise BrokerUnavailableError("RabbitMQ is not confirming messages")
        finally:
            self._channel, self.has_priorities = None, False
            for answer in channel.confirmations.values():
                if isinstance(answer, asyncio.Future) and not answer.done():
                    answer.set_result(None)
            self._asking.clear()
            self.connected.clear()
