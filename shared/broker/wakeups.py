"""Tells every gateway which inboxes have changed. A wake-up may be lost, so the gateways poll too.

They go through an exchange that every virtual host has, to a queue that ends with its gateway's connection, so there
is nothing to migrate. A process connects only once it has one to send, or a stream to wake.
"""

import asyncio
from collections.abc import Callable, Iterable
from uuid import uuid4

from aiormq import Channel, spec
from aiormq.abc import DeliveredMessage

from shared.broker.reconnect import CONNECT_TIMEOUT, Reconnector, wait_while_open
from shared.broker.topology import Arguments
from shared.settings import BrokerSettings

_EXCHANGE = "amq.direct"
_ROUTING_KEY = "tidings.inbox"
_MAX_UNSENT = 10_000
#: The broker drops the oldest beyond it, so a frozen gateway costs it little.
_QUEUE_ARGUMENTS: Arguments = {"x-queue-type": "classic", "x-max-length-bytes": 1024 * 1024}
#: After so many at once, the next ones are gathered for a moment. A lone one waits for no timer.
_BUSY_FROM = 8
_GATHERING = 0.025


async def gather_if_busy(count: int) -> None:
    if count >= _BUSY_FROM:
        await asyncio.sleep(_GATHERING)


class Wakeups:
    def __init__(self, settings: BrokerSettings) -> None:
        # Two connections, as an alarm blocks those that publish.
        self._publishing = Reconnector(settings, "inbox publisher", confirms=False)
        self._consuming = Reconnector(settings, "inbox consumer", confirms=False)
        self._sender = uuid4().hex
        self._unsent: set[str] = set()
        self._has_unsent, self._has_listener = asyncio.Event(), asyncio.Event()
        self._on_wakeup: Callable[[Iterable[str]], None] = lambda _: None
        self._on_subscribed: Callable[[], None] = lambda: None

    def send(self, inboxes: Iterable[str]) -> None:
        self._on_wakeup(keys := list(inboxes))
        if len(self._unsent) < _MAX_UNSENT:
            self._unsent.update(keys)
            self._has_unsent.set()

    def listen(self, on_wakeup: Callable[[Iterable[str]], None], on_subscribed: Callable[[], None]) -> None:
        """Before each call of `on_subscribed`, some may have been missed."""
        self._on_wakeup, self._on_subscribed = on_wakeup, on_subscribed
        self._has_listener.set()

    async def run(self) -> None:
        await asyncio.gather(self._keep_publishing(), self._keep_consuming())

    async def _keep_publishing(self) -> None:
        await self._has_unsent.wait()
        await self._publishing.run(self._publish)

    async def _keep_consuming(self) -> None:
        await self._has_listener.wait()
        await self._consuming.run(self._consume)

    async def _publish(self, channel: Channel) -> None:
        self._publishing.recovered()
        publishing = asyncio.create_task(self._publish_unsent(channel))
        try:
            await wait_while_open(channel, publishing)
            publishing.result()
        finally:
            publishing.cancel()

    async def _publish_unsent(self, channel: Channel) -> None:
        while await self._has_unsent.wait():
            keys, self._unsent = self._unsent, set()
            self._has_unsent.clear()
            properties = spec.Basic.Properties(message_id=self._sender)
            await channel.basic_publish(
                " ".join(keys).encode(), exchange=_EXCHANGE, routing_key=_ROUTING_KEY, properties=properties
            )
            await gather_if_busy(len(keys))

    async def _consume(self, channel: Channel) -> None:
        async with asyncio.timeout(CONNECT_TIMEOUT):
            queue = f"{_ROUTING_KEY}.{uuid4().hex}"
            await channel.queue_declare(queue, exclusive=True, arguments=_QUEUE_ARGUMENTS)
            await channel.queue_bind(queue, _EXCHANGE, _ROUTING_KEY)
            await channel.basic_consume(queue, self._receive, no_ack=True)
        self._consuming.recovered()
        self._on_subscribed()
        await wait_while_open(channel)

    async def _receive(self, message: DeliveredMessage) -> None:
        if message.header.properties.message_id != self._sender:
            self._on_wakeup(message.body.decode(errors="replace").split())
