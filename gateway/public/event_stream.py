"""A reply that stays open after its route has returned, so that it holds none of the framework's memory."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack

from fastapi import Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.http.connections import TRANSPORT

MEDIA_TYPE = "text/event-stream"

_CONNECTION = "tidings.event_connection"
_HEADERS = {"Cache-Control": "no-store", "Connection": "close", "X-Accel-Buffering": "no"}
_LAST_CHUNK = b"0\r\n\r\n"


class EventConnection:
    """Writes the chunks of a reply whose headers uvicorn has sent. ASGI could not tell or end a slow reader."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self.is_open = False
        #: Unwound when the request ends, in whatever way.
        self.cleanup = ExitStack()

    def write(self, events: bytes) -> None:
        self._transport.write(b"%x\r\n%b\r\n" % (len(events), events))

    def is_backed_up(self) -> bool:
        return not self._transport.is_closing() and self._transport.get_write_buffer_size() > 0

    def close(self) -> None:
        self._transport.write(_LAST_CHUNK)
        if self.is_backed_up():
            self._transport.abort()
        else:
            self._transport.close()


class EventResponse(Response):
    media_type = MEDIA_TYPE
    background = None

    def __init__(self, on_open: Callable[[], None]) -> None:
        self.status_code, self._on_open = 200, on_open
        self.init_headers(_HEADERS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        scope[_CONNECTION].is_open = True
        self._on_open()


def connection_of(request: Request) -> EventConnection:
    connection: EventConnection = request.scope[_CONNECTION]
    return connection


def with_event_streams(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        connection = scope[_CONNECTION] = EventConnection(scope[TRANSPORT])
        with connection.cleanup:
            await app(scope, receive, send)
            while connection.is_open and (await receive())["type"] != "http.disconnect":
                pass

    return serve
