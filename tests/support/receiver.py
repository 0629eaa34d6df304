"""A webhook receiver on loopback that records its calls and answers as it is told."""

import asyncio
import json
import time
from collections import Counter
from dataclasses import dataclass, field

from aiohttp import web

from tests.support.waiting import run

HOLD = "hold"  # answer only after `release`


@dataclass
class Call:
    path: str
    headers: dict
    body: bytes
    at: float = field(default_factory=time.monotonic)

    def __post_init__(self):
        self.json = json.loads(self.body)
        self.id = self.json["id"]


class Receiver:
    """A reply is a status, (status, headers), (status, headers, body), HOLD, or a function of the call giving one.

    The script's replies come first; after them, `then`.
    """

    def __init__(self, *script, then=200, delay=0.0):
        self.calls = []
        self.script = list(script)
        self.then = then
        self.delay = delay
        self.open_calls = 0
        self.most_open_calls = 0
        self._released = asyncio.Event()
        self._held_status = 200

    def __enter__(self):
        run(self._start())
        return self

    def __exit__(self, *_):
        self.release()
        run(self._runner.cleanup())

    def contact(self, path="/hook"):
        return {"type": "webhook", "value": self.url + path}

    def counts(self):
        return Counter(call.id for call in list(self.calls))

    def calls_for(self, notification_id):
        return [call for call in list(self.calls) if call.id == notification_id]

    def gaps(self):
        return [later.at - earlier.at for earlier, later in zip(self.calls, self.calls[1:], strict=False)]

    def release(self, status=200):
        self._held_status = status

        async def set_event():
            self._released.set()

        run(set_event())

    async def _start(self):
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _handle(self, request):
        call = Call(
            request.path_qs, {k.lower(): v for k, v in request.headers.items()}, await request.content.read()
        )
        self.calls.append(call)
        reply = self.script.pop(0) if self.script else self.then
        reply = reply(call) if callable(reply) else reply
        self.open_calls += 1
        self.most_open_calls = max(self.most_open_calls, self.open_calls)
        try:
            if reply == HOLD:
                await self._released.wait()
                reply = self._held_status
            if self.delay:
                await asyncio.sleep(self.delay)
        finally:
            self.open_calls -= 1
        status, headers, body = (*reply, None)[:3] if isinstance(reply, tuple) else (reply, None, None)
        return web.Response(status=status, headers=headers, body=body)
