"""One request and its reply, on aiohttp's connector, header writer and parser.

`ClientSession` adds redirects, cookies and the like, which Tidings turns off, at an eighth of a worker's CPU time.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial

from aiohttp import ClientError, ClientRequest, ClientTimeout, StreamReader, TCPConnector
from aiohttp.http import HttpProcessingError, StreamWriter
from yarl import URL

from shared.net.reply import Reply

MAX_REPLY_BYTES = 128 * 1024

_NO_TIMEOUT = ClientTimeout()
_HEADERS = {"User-Agent": "Tidings", "Accept-Encoding": "identity"}


class Exchanges:
    def __init__(self, connector: TCPConnector) -> None:
        self._connector = connector
        self._loop = asyncio.get_running_loop()
        headers = _HEADERS | ({"Connection": "close"} if connector.force_close else {})
        self._target = lru_cache(1024)(partial(ClientRequest, "GET", headers=headers, loop=self._loop))
        self.close = connector.close

    async def exchange(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes, body_wait: float | None
    ) -> Reply:
        target = self._target(url.origin())
        all_headers = target.headers.copy()
        all_headers.update(headers)
        if method != "GET":
            all_headers["Content-Length"] = str(len(body))
        connection = await self._connector.connect(target, [], _NO_TIMEOUT)
        protocol, transport, is_reusable = connection.protocol, connection.transport, False
        assert protocol is not None
        try:
            protocol.set_response_params(
                read_until_eof=True, auto_decompress=False, read_bufsize=MAX_REPLY_BYTES // 2
            )
            writer = StreamWriter(protocol, self._loop)
            await writer.write_headers(f"{method} {url.raw_path_qs} HTTP/1.1", all_headers)
            # Not drained, since a server may refuse a large body before it has read it.
            await writer.write(body, drain=False)
            writer.set_eof()
            head, stream = await protocol.read()
            while 100 <= head.code < 200 and head.code != 101:
                head, stream = await protocol.read()
            is_whole = stream.is_eof() and stream.exception() is None
            content = stream.read_nowait(MAX_REPLY_BYTES) if is_whole else await _read(stream, body_wait)
            is_reusable = True
            return Reply(head.code, head.headers, content)
        finally:
            if transport and not transport.is_closing() and transport.get_write_buffer_size():
                # An orderly close would wait for the server to read the rest.
                transport.abort()
                is_reusable = False
            # `release` too closes it, if part of the reply is still to come.
            (connection.release if is_reusable else connection.close)()


async def _read(stream: StreamReader, wait: float | None) -> bytes:
    """As much of the body as arrives, up to the limit. The status stands even if the body breaks off."""
    content = bytearray()
    with suppress(ClientError, HttpProcessingError, OSError):
        async with asyncio.timeout(wait):
            while chunk := await stream.read(MAX_REPLY_BYTES - len(content)):
                content += chunk
    return bytes(content)
