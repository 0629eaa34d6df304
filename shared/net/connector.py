"""aiohttp's connector, with a bound on idle connections, of which it would keep any number."""

from asyncio import CancelledError
from collections import OrderedDict
from functools import partial
from typing import Any

from aiohttp import TCPConnector
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

from shared.net.open_files import idle_budget

_NOT_CONNECTED = "cancelled before it had a connection"


class IdleConnections:
    """Closes the longest idle when there are too many."""

    def __init__(self) -> None:
        self._most = idle_budget() // 2  # there are two pools
        self._idle: OrderedDict[ResponseHandler, None] = OrderedDict()

    def add(self, protocol: ResponseHandler) -> None:
        if not protocol.should_close:
            self._idle[protocol] = None
            if len(self._idle) > self._most:
                oldest, _ = self._idle.popitem(last=False)
                if oldest.transport:
                    oldest.transport.abort()

    def discard(self, protocol: ResponseHandler) -> None:
        self._idle.pop(protocol, None)


class KeepAliveConnector(TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._idle_connections = IdleConnections()

    async def connect(self, *args: Any, **options: Any) -> Connection:
        try:
            connection = await super().connect(*args, **options)
        except CancelledError as error:
            error.add_note(_NOT_CONNECTED)
            raise
        if (protocol := connection.protocol) is not None:
            self._idle_connections.discard(protocol)
            connection.add_callback(partial(self._idle_connections.add, protocol))
        return connection


def sent_nothing(error: CancelledError) -> bool:
    """Whether a request was cancelled while it waited for its first connection."""
    return _NOT_CONNECTED in getattr(error, "__notes__", ())
