"""Gives a queue new arguments, which RabbitMQ allows only by deleting it.

Its messages wait meanwhile in `NAME.rebuild`. That queue goes last, so a rebuild that was cut short is
recognised by it, and the next one finishes the job.
"""

import asyncio
from collections.abc import Awaitable, Callable
from math import inf

from aiormq.exceptions import DeliveryError

from shared.broker.admin import Admin
from shared.broker.drain import drain
from shared.broker.messages import Incoming
from shared.broker.topology import lossless_queue
from shared.model.errors import SetupError

_SUFFIX = ".rebuild"


async def _unfinished(admin: Admin) -> list[str]:
    holding = await admin.existing(queue + _SUFFIX for queue in admin.queues)
    return [name.removesuffix(_SUFFIX) for name in holding]


async def require_none_unfinished(admin: Admin) -> None:
    if unfinished := await _unfinished(admin):
        raise SetupError(
            f"a rebuild of {', '.join(unfinished)} was cut short; run `tidings migrate --rebuild{admin.lane_options}`"
        )


async def rebuild_changed(admin: Admin, after: Callable[[], Awaitable[object]]) -> None:
    """`after` must bring back whatever the gateways published to a queue in the instant of its deletion."""
    changed = list(await admin.differences())
    consumed = [queue for lane in admin.lanes if changed for queue in lane.consumed_queues]
    for queue, depth in (await admin.depths(consumed)).items():
        if depth and depth.consumers:
            raise SetupError(f"{queue} has {depth.consumers} consumers; stop the workers before a rebuild")
    for queue in changed:
        await admin.declare_queue(queue + _SUFFIX, lossless_queue())
        # Running gateways keep publishing, but what they add has rows. Only other messages must be saved.
        while await _move(admin, queue, queue + _SUFFIX, bounded=True):
            pass
        await admin.delete_queue(queue)
        await admin.declare_queue(queue, admin.queues[queue])
    if unfinished := await _unfinished(admin):
        await admin.declare_all()
        await after()
        for queue in unfinished:
            await _move(admin, queue + _SUFFIX, queue, bounded=False)
            await admin.delete_queue(queue + _SUFFIX)


async def _move(admin: Admin, source: str, target: str, *, bounded: bool) -> int:
    """Returns how many had no row. If `bounded`, it moves only as many as the source holds now."""
    without_row = 0
    depth = await admin.depth(source)
    async with admin.connection.channel(on_return_raises=True) as wrapper:
        channel = await wrapper.get_underlay_channel()

        async def forward(incoming: Incoming) -> None:
            nonlocal without_row
            without_row += incoming.key is None
            message = incoming.forwarded(target, {})
            try:
                await channel.basic_publish(
                    message.body, routing_key=target, properties=message.properties, mandatory=True
                )
            except DeliveryError:
                # The new length limit is below the backlog. Ours can wait in the outbox, where `after` has put them.
                if incoming.key is None:
                    raise SetupError(f"{target} is full; raise its length limit and rebuild again") from None

        # A depth of 0 may be that of a queue too busy to answer.
        limit = max(1, depth.messages) if bounded and depth else inf
        await drain(admin, source, lambda batch: asyncio.gather(*map(forward, batch)), limit)
    return without_row
