"""Consumes one queue. Each message gets a task of its own, and is settled only by its handler's verdict."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import cast

from aiormq import Channel

from shared.broker.acks import Acks, Verdict
from shared.broker.failures import BugLog
from shared.broker.frames import AnyProperties
from shared.broker.messages import Incoming
from shared.broker.reconnect import CONNECT_TIMEOUT, Reconnector, wait_while_open
from shared.broker.wire import Connection
from shared.model.errors import BrokerUnavailableError
from shared.settings import BrokerSettings
from shared.telemetry.logs import get_logger
from shared.telemetry.metrics import Metrics
from shared.telemetry.traces import trace_fields

#: Acks come after the send and the commit, so gathering them delays no notification.
_ACK_INTERVAL = 0.02
_MAX_REQUEUE_PAUSE = 30
#: RabbitMQ's prefetch counts messages, not bytes. So past this many bytes of bodies, the socket is not read.
_MAX_HELD_BYTES = 32 * 1024 * 1024
#: A consumer's prefetch cannot be changed, so more is had by subscribing to the queue again.
MAX_SUBSCRIPTIONS = 4
_SUBSCRIPTION_CHECK = 0.1

log = get_logger("MessageConsume")


class Consumer:
    def __init__(
        self,
        settings: BrokerSettings,
        metrics: Metrics,
        queue: str,
        handle: Callable[[Incoming], Awaitable[Verdict]],
        needs_body: Callable[[Incoming], bool] = lambda _: True,
        count_waiting: Callable[[], int] = lambda: 0,
    ) -> None:
        """`count_waiting` says how many handlers only wait for something slow, and so should not use up prefetch."""
        self.queue = queue
        self._reconnector = Reconnector(settings, f"consumer of {queue}", confirms=False)
        self._prefetch = settings.prefetch
        self._delivery_limit = settings.delivery_limit
        self._metrics = metrics
        self._bugs = BugLog(log, "A message could not be handled and goes back to its queue", queue=queue)
        self._handle = handle
        self._needs_body = needs_body
        self._count_waiting = count_waiting
        self._held_bytes = 0
        self._connection: Connection | None = None
        self._loop = asyncio.get_running_loop()
        self._handlers: set[asyncio.Task[None]] = set()
        self._wakeup: asyncio.Future[None] = self._loop.create_future()
        self._latest: Incoming | None = None
        self._live = False
        self._stop: asyncio.Future[None] = self._loop.create_future()

    @property
    def failure(self) -> str | None:
        return None if self._live else self._reconnector.failure or f"not consuming {self.queue}"

    async def run(self) -> None:
        """Returns after `stop`, once every message that it has received has been handled."""
        connection = asyncio.create_task(self._reconnector.run(self._session))
        try:
            await asyncio.wait([connection, self._stop], return_when=asyncio.FIRST_COMPLETED)
            while not (connection.done() or self._reconnector.failure):
                await asyncio.wait([connection], timeout=0.5)
            if connection.done():
                connection.result()
            while self._handlers:
                await asyncio.wait(self._handlers)
        finally:
            for task in (connection, *self._handlers):
                task.cancel()

    def stop(self) -> None:
        self._stop.set_result(None)
        self._wake()

    async def _session(self, channel: Channel) -> None:
        # Handlers outlive their connection; a flapping broker must not pile up more of them.
        while len(self._handlers) >= self._prefetch or self._held_bytes > _MAX_HELD_BYTES:
            await wait_while_open(channel, timeout=0.1)
        if self._stop.done():
            return
        acks, self._connection = Acks(), cast(Connection, channel.connection)
        channel.on_consumer_cancel_callbacks.add(lambda _: self._wake())
        async with asyncio.timeout(CONNECT_TIMEOUT):
            await channel.basic_qos(prefetch_count=self._prefetch)
        self._connection.deliver_to(partial(self._receive, acks))
        tags: list[str] = []
        await self._adjust_subscriptions(channel, tags, 1)
        self._reconnector.recovered()
        self._live = True
        try:
            while not self._stop.done():
                await self._settle_next(channel, acks)
                if any(tag not in channel.consumers for tag in tags):
                    raise BrokerUnavailableError(f"RabbitMQ cancelled the consumer of {self.queue}")
                extra = (self._count_waiting() + self._prefetch // 2) // self._prefetch
                wanted = min(1 + extra, MAX_SUBSCRIPTIONS)
                # The broker's reply could not be read while the socket is not.
                if wanted != len(tags) and not self._held_bytes:
                    await self._adjust_subscriptions(channel, tags, wanted)
        finally:
            self._live = False
        await self._adjust_subscriptions(channel, tags, 0)
        while self._handlers or acks.has_unsent:
            await self._settle_next(channel, acks)
        # A round trip, so that the last acks have arrived before the connection closes.
        async with asyncio.timeout(CONNECT_TIMEOUT):
            await channel.basic_qos(prefetch_count=self._prefetch)

    async def _adjust_subscriptions(self, channel: Channel, tags: list[str], wanted: int) -> None:
        async with asyncio.timeout(CONNECT_TIMEOUT):
            while len(tags) < wanted:
                # `deliver_to` has taken the callback's place.
                reply = await channel.basic_consume(self.queue, lambda _: asyncio.sleep(0))
                tags.append(reply.consumer_tag or "")
            while len(tags) > wanted:
                await channel.basic_cancel(tags.pop())

    def _receive(self, acks: Acks, tag: int, properties: AnyProperties, body: bytes) -> None:
        acks.begin(tag)
        self._latest = message = Incoming(body, properties)
        if self._needs_body(message):
            self._hold(message.size)
        else:
            message.body = b""
        self._handlers.add(self._loop.create_task(self._run_handler(acks, tag, message)))
        if len(self._handlers) == 1:
            self._wake()

    def _hold(self, size: int) -> None:
        was_over = self._held_bytes > _MAX_HELD_BYTES
        self._held_bytes += size
        if self._connection and (was_over or self._held_bytes > _MAX_HELD_BYTES):
            self._connection.set_reading(self._held_bytes <= _MAX_HELD_BYTES)

    async def _run_handler(self, acks: Acks, tag: int, message: Incoming) -> None:
        try:
            verdict = await self._handle(message)
        except Exception as error:
            self._bugs.report(error)
            # A work queue dead-letters it at the delivery limit. The router's queue keeps it, so there it slows down.
            pause = min(max(1, message.delivery_count - self._delivery_limit), _MAX_REQUEUE_PAUSE)
            await asyncio.wait([self._stop], timeout=pause)
            verdict = Verdict.REQUEUE
        finally:
            self._handlers.discard(asyncio.current_task())
            if message.body:
                self._hold(-message.size)
        acks.finish(tag, verdict)
        self._wake()

    def _wake(self) -> None:
        if not self._wakeup.done():
            self._wakeup.set_result(None)

    async def _settle_next(self, channel: Channel, acks: Acks) -> None:
        if not acks.has_unsent:
            await wait_while_open(
                channel, self._wakeup, timeout=_SUBSCRIPTION_CHECK if self._handlers else None
            )
        await asyncio.sleep(_ACK_INTERVAL)
        self._wakeup = self._loop.create_future()
        frames, counts = acks.take()
        for verdict, tag, multiple in frames:
            if verdict is Verdict.ACK:
                await channel.basic_ack(tag, multiple=multiple, wait=False)
            else:
                # From RabbitMQ 4.3, a nack does not count toward the delivery limit.
                await channel.basic_reject(tag, requeue=verdict is Verdict.REQUEUE, wait=False)
        for verdict, count in counts.items():
            self._metrics.consumed(self.queue, verdict).inc(count)
        if counts:
            trace = trace_fields(self._latest.traceparent if self._latest else None)
            log.info("Settled a batch", queue=self.queue, size=counts.total(), verdicts=dict(counts), **trace)
