"""Gives a queue new arguments, which RabbitMQ allows only by deleting it.

Its messages wait meanwhile in `NAME.rebuild`. That queue goes last, so a rebuild that was cut short is
recognised by it, and the next one finishes the job.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from aiormq.abc import DeliveredMessage
from aiormq.exceptions import DeliveryError

from shared.broker.admin import Admin
from shared.broker.messages import Incoming
from shared.broker.topology import keeping_queue, lanes_of, queues_of
from shared.model.errors import SetupError

_WINDOW = 500
#: A depth of 0 can also mean that the queue was too busy to answer, so emptiness must last this long.
_QUIET_SECONDS = 0.5


def _holding_queue(queue: str) -> str:
    return f"{queue}.rebuild"


async def _unfinished(admin: Admin) -> list[str]:
    return [
        queue for queue in queues_of(admin.settings) if await admin.depth(_holding_queue(queue)) is not None
    ]


async def require_none_unfinished(admin: Admin) -> None:
    if unfinished := await _unfinished(admin):
        raise SetupError(
            f"a rebuild of {', '.join(unfinished)} was cut short; run `tidings migrate --rebuild`"
        )


async def rebuild_changed(admin: Admin, after: Callable[[], Awaitable[object]]) -> None:
    """`after` must bring back whatever the gateways published to a queue in the instant of its deletion."""
    changed = list(await admin.differences())
    for lane in lanes_of(admin.settings) if changed else ():
        for queue in (lane.work_queue, lane.router_queue):
            if (depth := await admin.depth(queue)) and depth.consumers:
                raise SetupError(
                    f"{queue} has {depth.consumers} consumers; stop the workers before a rebuild"
                )
    for queue in changed:
        await admin.declare_queue(_holding_queue(queue), keeping_queue())
        await _move(admin, queue, _holding_queue(queue))
        await _delete(admin, queue)
        await admin.declare_queue(queue, queues_of(admin.settings)[queue])
    if unfinished := await _unfinished(admin):
        await admin.declare_all()
        await after()
        for queue in unfinished:
            await _move(admin, _holding_queue(queue), queue)
            await _delete(admin, _holding_queue(queue))


async def _delete(admin: Admin, queue: str) -> None:
    async with admin.connection.channel() as channel:
        await channel.queue_delete(queue)


async def _move(admin: Admin, source: str, target: str) -> None:
    async with admin.connection.channel(on_return_raises=True) as wrapper:
        channel = await wrapper.get_underlay_channel()
        arrived: asyncio.Queue[DeliveredMessage] = asyncio.Queue()

        async def forward(delivered: DeliveredMessage) -> None:
            message = Incoming(delivered.body, delivered.header.properties).forwarded(target, {})
            try:
                await channel.basic_publish(
                    message.body, routing_key=target, properties=message.properties, mandatory=True
                )
            except DeliveryError:
                # The new length limit is below the backlog. Ours can wait in the outbox, which `after` has seen to.
                if Incoming(message.body, message.properties).key is None:
                    raise SetupError(f"{target} is full; raise its length limit and rebuild again") from None
            await channel.basic_ack(delivered.delivery_tag or 0)

        await channel.basic_qos(prefetch_count=_WINDOW)
        consumer: Any = await channel.basic_consume(source, arrived.put)
        while True:
            try:
                window = [await asyncio.wait_for(arrived.get(), _QUIET_SECONDS)]
            except TimeoutError:
                # Our own consumer showing in the answer proves that the queue itself gave it.
                if (depth := await admin.depth(source)) == (0, 1) and arrived.empty():
                    break
                if depth is None or depth.consumers > 1:
                    raise SetupError(
                        f"another program is using {source}; stop it and rebuild again"
                    ) from None
                continue
            window += [arrived.get_nowait() for _ in range(arrived.qsize())]
            await asyncio.gather(*map(forward, window))
        await channel.basic_cancel(consumer.consumer_tag)
