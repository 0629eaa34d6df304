"""Declares and inspects the queues, on a connection of its own, since a refusal closes the channel."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractConnection
from aiormq.exceptions import AMQPError, ChannelNotFoundEntity, ChannelPreconditionFailed

from shared.broker.failures import classify, is_own_cancellation, unexpected
from shared.broker.reconnect import CONNECT_TIMEOUT, amqp_urls
from shared.broker.topology import (
    DEAD_EXCHANGE,
    DEAD_QUEUE,
    INTAKE_EXCHANGE,
    Arguments,
    Lane,
    lanes_of,
    queues_of,
)
from shared.model.errors import SetupError
from shared.settings import BrokerSettings
from shared.telemetry.logs import get_logger

log = get_logger("HealthCheck")


class Depth(NamedTuple):
    """A hint: the broker answers 0 and 0 while a queue has no leader."""

    messages: int
    consumers: int


class Admin:
    def __init__(
        self, connection: AbstractConnection, settings: BrokerSettings, lanes: Sequence[Lane]
    ) -> None:
        self.connection = connection
        self.lanes = lanes
        self.queues = queues_of(settings, lanes)
        self._foreign = [lane for lane in lanes if lane not in lanes_of(settings)]
        self.lane_options = "".join(f" --lane {lane.name}" for lane in self._foreign)

    def channel(self) -> AbstractChannel:
        return self.connection.channel(publisher_confirms=False)

    async def depth(self, queue: str) -> Depth | None:
        """None if the queue does not exist."""
        return (await self.depths([queue]))[queue]

    async def depths(self, queues: Iterable[str]) -> dict[str, Depth | None]:
        depths: dict[str, Depth | None] = dict.fromkeys(queues)
        remaining = deque(depths)
        while remaining:
            # Asking for a queue that is missing closes the channel.
            with suppress(ChannelNotFoundEntity):
                async with self.channel() as channel:
                    while remaining:
                        queue = remaining.popleft()
                        found = (await channel.declare_queue(queue, passive=True)).declaration_result
                        depths[queue] = Depth(found.message_count or 0, found.consumer_count or 0)
        return depths

    async def existing(self, queues: Iterable[str]) -> list[str]:
        return [queue for queue, depth in (await self.depths(queues)).items() if depth is not None]

    async def require(self, queues: Iterable[str]) -> None:
        if missing := [queue for queue, depth in (await self.depths(queues)).items() if depth is None]:
            raise SetupError(
                f"RabbitMQ has no queue {', '.join(missing)}; run `tidings migrate{self.lane_options}`"
            )

    async def differences(self) -> dict[str, str]:
        """For each existing queue whose arguments are not those of the settings, the broker's error."""
        found = {}
        ours = await self._ours_to_declare()
        for queue in await self.existing(ours):
            try:
                await self.declare_queue(queue, ours[queue])
            except ChannelPreconditionFailed as error:
                found[queue] = str(error.args[0]).removeprefix("PRECONDITION_FAILED - ")
        return found

    async def require_no_differences(self) -> None:
        if differences := await self.differences():
            lines = "".join(f"\n  {error}" for error in differences.values())
            raise SetupError(
                f"the queues differ from the settings, and nothing was changed:{lines}\n"
                f"Restore the settings, or stop the workers and run `tidings migrate --rebuild{self.lane_options}`."
            )

    async def declare_queue(self, queue: str, arguments: Arguments) -> None:
        async with self.channel() as channel:
            await channel.declare_queue(queue, durable=True, arguments=arguments)

    async def delete_queue(self, queue: str) -> None:
        async with self.channel() as channel:
            await channel.queue_delete(queue)

    async def declare_all(self) -> list[str]:
        queues = await self._ours_to_declare()
        async with self.channel() as channel:
            dead = await channel.declare_exchange(DEAD_EXCHANGE, "topic", durable=True)
            intake = await channel.declare_exchange(
                INTAKE_EXCHANGE, "topic", durable=True, arguments={"alternate-exchange": DEAD_EXCHANGE}
            )
            for name, arguments in queues.items():
                queue = await channel.declare_queue(name, durable=True, arguments=arguments)
                if name == DEAD_QUEUE:
                    await queue.bind(dead, "#")
            for lane in self.lanes:
                await (await channel.get_queue(lane.work_queue)).bind(intake, lane.name)
        return list(self.queues)

    async def _ours_to_declare(self) -> dict[str, Arguments]:
        """A work queue that another program has declared for its lane stays as that program wants it."""
        theirs = await self.existing(lane.work_queue for lane in self._foreign)
        return {queue: arguments for queue, arguments in self.queues.items() if queue not in theirs}


async def _connect_to_any(settings: BrokerSettings) -> AbstractConnection:
    *others, last = amqp_urls(settings, "admin")
    for url in others:
        try:
            return await aio_pika.connect(url, timeout=CONNECT_TIMEOUT)
        except Exception as error:
            if classify(error) is None:
                raise
    return await aio_pika.connect(last, timeout=CONNECT_TIMEOUT)


@asynccontextmanager
async def administer(
    settings: BrokerSettings, lanes: Sequence[Lane] = (), timeout: float | None = 60
) -> AsyncIterator[Admin]:
    connection = None
    try:
        async with asyncio.timeout(timeout):
            connection = await _connect_to_any(settings)
            yield Admin(connection, settings, lanes or lanes_of(settings))
    except (Exception, asyncio.CancelledError) as error:
        if is_own_cancellation():
            raise
        if failure := classify(error):
            raise failure from None
        if not isinstance(error, AMQPError):
            raise
        # Its text may quote a message, and a worker must outlive it.
        log.exception("A request to the broker failed unexpectedly")
        raise unexpected(error) from None
    finally:
        if connection:
            with suppress(AMQPError, OSError, RuntimeError):
                await asyncio.wait_for(connection.close(), 2)
