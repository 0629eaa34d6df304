"""A webhook receiver on loopback that records its calls and answers as it is told."""

import asyncio
from collections import Counter

from aiohttp import web

from tests.support.loopback import LoopbackServer
from tests.support.waiting import run

HOLD = "hold"  # answer only after `release`


class Receiver(LoopbackServer):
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

    def __exit__(self, *_):
        self.release()
        super().__exit__()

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

    async def respond(self, call):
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
