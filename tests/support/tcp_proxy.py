"""A TCP proxy on loopback that a test can disconnect, so that one system loses a server which others go on using."""

import asyncio
from contextlib import suppress

from yarl import URL

from tests.support.waiting import run


class TcpProxy:
    def __init__(self, url):
        self.direct_url = url
        self._far = URL(url)
        self._writers = set()
        self._connected = True

    def __enter__(self):
        self._server = run(asyncio.start_server(self._connect, "127.0.0.1", 0))
        self.url = str(self._far.with_port(self._server.sockets[0].getsockname()[1]))
        return self

    def __exit__(self, *_):
        self.disconnect()
        self._server.get_loop().call_soon_threadsafe(self._server.close)

    def disconnect(self):
        async def abort():
            for writer in list(self._writers):
                writer.transport.abort()

        self._connected = False
        run(abort())

    def reconnect(self):
        self._connected = True

    async def _connect(self, near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection(self._far.host, self._far.port)
        await asyncio.gather(self._copy(near_reader, far_writer), self._copy(far_reader, near_writer))

    async def _copy(self, reader, writer):
        self._writers.add(writer)
        with suppress(OSError, RuntimeError):
            while self._connected and (data := await reader.read(65536)):
                writer.write(data)
                await writer.drain()
        writer.close()
        self._writers.discard(writer)
