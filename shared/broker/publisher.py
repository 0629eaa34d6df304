"""Publishes with confirms, on a connection that consumes nothing: an alarm blocks publishers' connections."""

import asyncio
import time
from enum import StrEnum

from aiormq import Channel
from aiormq.exceptions import DeliveryError

from shared.broker.link import BROKER_ERRORS, RECONNECT_PAUSE, Link, is_own_cancellation, wait_while_open
from shared.broker.messages import Outgoing
from shared.model.errors import BrokerUnavailableError
from shared.settings import BrokerSettings
from shared.telemetry.metrics import Metrics

_STALLED_AFTER = 1.0
#: Long, since a broker in an alarm confirms as soon as it ends, and would block a new connection too.
_RECONNECT_AFTER = 60.0


class Confirm(StrEnum):
    STORED = "stored"
    REFUSED = "refused"  # the queue is full or missing
    UNKNOWN = "unknown"  # the connection is gone; the broker may or may not have it


class Publisher:
    def __init__(self, settings: BrokerSettings, metrics: Metrics) -> None:
        self._link = Link(settings, "publisher", confirms=True)
        self._metrics = metrics
        self._channel: Channel | None = None
        self._in_flight: dict[str, list[asyncio.Future[None]]] = {}
        self._last_progress = 0.0
        self.connected = asyncio.Event()

    @property
    def trouble(self) -> str | None:
        if self._channel is None:
            return self._link.trouble or "not connected to RabbitMQ yet"
        return "RabbitMQ is not confirming messages" if self._silence() > _STALLED_AFTER else None

    async def run(self) -> None:
        await self._link.run(self._session)

    async def wait_for_reconnection(self) -> None:
        """For after an UNKNOWN, which can come a moment before the lost connection is noticed."""
        await asyncio.sleep(RECONNECT_PAUSE)
        await self.connected.wait()

    async def publish(self, message: Outgoing) -> Confirm:
        """Waits for as long as the broker stalls, so a caller that is in a hurry runs this in a task."""
        if not self._in_flight:
            self._last_progress = time.monotonic()
        # aiormq matches a return to its publish by message id, so equal ids must go one at a time.
        message_id = message.properties.message_id or str(id(message))
        while (followers := self._in_flight.get(message_id)) is not None:
            followers.append(asyncio.get_running_loop().create_future())
            await followers[-1]
        self._in_flight[message_id] = []
        try:
            confirm = await self._send(message)
        finally:
            self._last_progress = time.monotonic()
            for follower in self._in_flight.pop(message_id):
                if not follower.done():
                    follower.set_result(None)
        self._metrics.published(message.queue, confirm).inc()
        return confirm

    async def _send(self, message: Outgoing) -> Confirm:
        if self._channel is None:
            return Confirm.UNKNOWN
        try:
            await self._channel.basic_publish(
                message.body,
                routing_key=message.queue,
                properties=message.properties,
                mandatory=True,
                wait=False,
            )
        except DeliveryError:
            return Confirm.REFUSED
        except (*BROKER_ERRORS, asyncio.CancelledError):
            if is_own_cancellation():
                raise
            return Confirm.UNKNOWN
        return Confirm.STORED

    def _silence(self) -> float:
        return time.monotonic() - self._last_progress if self._in_flight else 0.0

    async def _session(self, channel: Channel) -> None:
        self._channel = channel
        self._last_progress = time.monotonic()
        self._link.recovered()
        self.connected.set()
        try:
            while self._silence() < _RECONNECT_AFTER:
                await wait_while_open(channel, timeout=5)
            raise BrokerUnavailableError("RabbitMQ is not confirming messages")
        finally:
            self._channel = None
            self.connected.clear()
