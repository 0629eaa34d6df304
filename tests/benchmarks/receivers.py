"""Loopback stand-ins for a webhook receiver and the providers that speak HTTP.

They share the cores with the contestant, so they do no more than find the notification's number and answer.
"""

import asyncio
import re
from contextlib import asynccontextmanager
from time import perf_counter

import httptools

from tidings.local.ports import LOOPBACK

NUMBER = re.compile(rb"bench-(\d+)")
CALLBACK = b'{"type":"notification.'
# Telegram's answer, which suits a webhook too.
BODY = b'{"ok":true,"result":{"message_id":1}}'


def http_reply(status="200 OK", body=BODY, headers=""):
    head = (
        f"HTTP/1.1 {status}\r\n{headers}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


OK = http_reply()


class HttpReceiver(asyncio.Protocol):
    def __init__(self, tally, delay=0.0, reply=OK):
        self.reply = reply
        self.tally = tally
        self.delay = delay
        self.url = self.body = b""
        self.parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.url = url

    def on_body(self, part):
        self.body += part

    def on_message_complete(self):
        if not self.body.startswith(CALLBACK) and (
            found := NUMBER.search(self.body) or NUMBER.search(self.url)
        ):
            self.tally.receive(int(found[1]), perf_counter())
        self.body = b""
        if self.delay:
            asyncio.get_running_loop().call_later(self.delay, self.answer)
        else:
            self.answer()

    def answer(self):
        if not self.transport.is_closing():
            self.transport.write(self.reply)


class SilentReceiver(asyncio.Protocol):
    """Accepts, reads and never answers."""


@asynccontextmanager
async def listening(protocol, count=1):
    """Serves `protocol` on `count` loopback ports, and yields their addresses."""
    loop = asyncio.get_running_loop()
    servers = [await loop.create_server(protocol, LOOPBACK, 0, backlog=4096) for _ in range(count)]
    try:
        yield [f"{LOOPBACK}:{server.sockets[0].getsockname()[1]}" for server in servers]
    finally:
        for server in servers:
            server.close()
