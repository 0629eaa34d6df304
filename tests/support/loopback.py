"""An HTTP server on a free loopback port, for the stand-ins to build on."""

import json
import time
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import parse_qsl

from aiohttp import web

from tests.support.waiting import run


@dataclass
class Call:
    path: str  # as it was sent, with its query
    headers: dict  # by lower-case name
    body: bytes
    at: float = field(default_factory=time.monotonic)

    @cached_property
    def json(self):
        return json.loads(self.body)

    @property
    def id(self):
        """Of the notification in a webhook."""
        return self.json["id"]

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


class LoopbackServer:
    """Inside `with`, it serves `respond` at `url`."""

    async def respond(self, call):
        raise NotImplementedError

    def __enter__(self):
        run(self._start())
        return self

    def __exit__(self, *_):
        run(self._runner.cleanup())

    async def _start(self):
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        return await self.respond(Call(request.raw_path, headers, await request.content.read()))
