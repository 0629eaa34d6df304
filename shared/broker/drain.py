"""Takes a queue's messages out in batches, for the jobs that empty one."""

import asyncio
from collections.abc import Awaitable, Callable
from math import inf

from aiormq.abc import DeliveredMessage

from shared.broker.admin import Admin
from shared.broker.messages import Incoming
from shared.model.errors import SetupError

_BATCH_SIZE = 500
_QUIET_SECONDS = 0.25


async def drain(
    admin: Admin, queue: str, handle: Callable[[list[Incoming]], Awaitable[object]], limit: float = inf
) -> None:
    """Each batch is acked once `handle` has returned. Ends after `limit` messages, or when there are no more."""
    async with admin.channel() as wrapper:
        channel = await wrapper.get_underlay_channel()
        arrived: asyncio.Queue[DeliveredMessage] = asyncio.Queue()
        await channel.basic_qos(prefetch_count=2 * _BATCH_SIZE)
        await channel.basic_consume(queue, arrived.put)
        while limit > 0:
            try:
                batch = [await asyncio.wait_for(arrived.get(), _QUIET_SECONDS)]
            except TimeoutError:
                # A queue that is too busy answers 0 and 0. Our own consumer shows that it gave this answer itself.
                if (depth := await admin.depth(queue)) == (0, 1) and arrived.empty():
                    break
                if depth is None or depth.consumers > 1:
                    raise SetupError(f"another program is using {queue}; stop it and try again") from None
                continue
            batch += [
                arrived.get_nowait() for _ in range(int(min(arrived.qsize(), _BATCH_SIZE - 1, limit - 1)))
            ]
            limit -= len(batch)
            await handle([Incoming(each.body, each.header.properties) for each in batch])
            await channel.basic_ack(batch[-1].delivery_tag or 0, multiple=True)
