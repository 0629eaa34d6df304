"""Limits that uvicorn lacks: on the size of headers, and on the time for them or for a refused body."""

import asyncio
import time
from collections.abc import Collection
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from shared.buffered_writer import BufferedWriter

#: With the URL.
MAX_HEADER_BYTES = 80 * 1024
MAX_HEADERS = 200
HEADER_TIMEOUT = 10.0
#: Longer than a load balancer's usual 60 s, so that it never sends on a connection that we are closing.
KEEP_ALIVE = 75
#: In a request's scope once all of its body has been received.
BODY_HAS_ARRIVED = "tidings.body_has_arrived"
#: In a request's scope, for a reply that never ends.
TRANSPORT = "tidings.transport"


class BoundedProtocol(HttpToolsProtocol):
    """The parser keeps a header, or a trailer, of any size until it ends."""

    #: Received since the last headers ended, or since the last part of a body.
    _header_bytes = 0
    #: The request that is being answered. uvicorn's `cycle` is the newest, which may be pipelined behind it.
    _answering: RequestResponseCycle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # uvicorn would send a reply's headers and its body in a packet each.
        self.transport = cast(asyncio.Transport, BufferedWriter(transport))

    def connection_lost(self, exc: Exception | None) -> None:
        if self._answering and not self._answering.response_complete:
            self._answering.disconnected = True
            self._answering.message_event.set()
        super().connection_lost(exc)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        super()._start_asgi_task(cycle, app)

    def data_received(self, data: bytes | memoryview) -> None:
        while data and not self.transport.is_closing():
            room = MAX_HEADER_BYTES - self._header_bytes
            part, data = data[:room], data[room:]
            self._header_bytes += len(part)
            super().data_received(part)
            if self._header_bytes and self._is_too_large() and not self.transport.is_closing():
                self.send_400_response("")

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        if len(self.headers) > MAX_HEADERS:
            # The parser stops, and uvicorn answers 400.
            raise ValueError
        self.scope[TRANSPORT] = self.transport  # type: ignore[literal-required]
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self.scope[BODY_HAS_ARRIVED] = True  # type: ignore[literal-required]
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        if self._is_too_large():
            msg = f"A request may have {MAX_HEADERS} headers, of {MAX_HEADER_BYTES:,} bytes with its URL."
        super().send_400_response(msg)

    def _is_too_large(self) -> bool:
        return self._header_bytes >= MAX_HEADER_BYTES or len(self.headers or ()) > MAX_HEADERS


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
