"""Closes connections that stall where uvicorn has no timeout: before the end of their headers, or in a refused body."""

import asyncio
import time
from collections.abc import Collection
from typing import Any

HEADER_TIMEOUT = 10.0
#: Longer than a load balancer's usual 60 s, so that it never sends on a connection that we are closing.
KEEP_ALIVE = 75


async def close_stalled(connections: Collection[Any]) -> None:
    """Takes uvicorn's protocol objects. Polling them, unlike a timer for each request, costs a request nothing."""
    since: dict[tuple[Any, int], float] = {}
    while True:
        await asyncio.sleep(HEADER_TIMEOUT / 10)
        now = time.monotonic()
        # uvicorn makes a new scope at the first byte of each request.
        stalled = [(each, id(each.scope)) for each in connections if _has_no_timeout(each)]
        since = {request: since.get(request, now) for request in stalled}
        for (connection, _), start in since.items():
            if now - start >= (HEADER_TIMEOUT if connection.scope else KEEP_ALIVE):
                connection.transport.close()


def _has_no_timeout(connection: Any) -> bool:
    is_answering = connection.cycle and not connection.cycle.response_complete
    return not is_answering and connection.timeout_keep_alive_task is None
