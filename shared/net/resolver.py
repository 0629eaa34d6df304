"""Name look-ups that cannot wait for one another."""

import asyncio
import socket
import threading
from concurrent.futures import Future

from aiohttp.abc import AbstractResolver, ResolveResult

from shared.net.open_files import raise_if_exhausted


class IsolatedResolver(AbstractResolver):
    """Gives each look-up a thread: the event loop has so few that a handful of slow names would take all.

    The connector caches answers and runs one look-up for a host at a time, which bounds the threads.
    """

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        answer: Future[list[ResolveResult]] = Future()
        answer.set_running_or_notify_cancel()

        def look_up() -> None:
            try:
                answer.set_result(_addresses(host, port, family))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=look_up, name="resolver", daemon=True).start()
        return await asyncio.wrap_future(answer)

    async def close(self) -> None:
        pass


def _addresses(host: str, port: int, family: socket.AddressFamily) -> list[ResolveResult]:
    try:
        found = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)
    except OSError as error:
        raise_if_exhausted(error)
        raise
    return [
        ResolveResult(
            hostname=host,
            host=str(address[0]),
            port=port,
            family=found_family,
            proto=proto,
            flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
        )
        for found_family, _, proto, _, address in found
    ]
