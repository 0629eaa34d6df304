"""Loopback stand-ins for a webhook receiver, Telegram and an SMTP relay.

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
REPLY = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (
    len(BODY),
    BODY,
)
QUEUED = b"250 2.0.0 Queued\r\n"


class HttpReceiver(asyncio.Protocol):
    def __init__(self, tally, delay=0.0, failing=False):
        self.reply = REPLY.replace(b"200 OK", b"500 Internal Server Error") if failing else REPLY
        self.tally = tally
        self.delay = delay
        self.body = b""
        self.parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, part):
        self.body += part

    def on_message_complete(self):
        if not self.body.startswith(CALLBACK) and (found := NUMBER.search(self.body)):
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


class SmtpSink(asyncio.Protocol):
    def __init__(self, tally, delay=0.0):
        self.tally = tally
        self.delay = delay
        self.buffer = b""
        self.in_data = False
        self.number = None

    def connection_made(self, transport):
        self.transport = transport
        transport.write(b"220 sink ESMTP\r\n")

    def data_received(self, data):
        self.buffer += data
        replies = b""
        while True:
            unit, end, rest = self.buffer.partition(b"\r\n.\r\n" if self.in_data else b"\r\n")
            if not end:
                break
            self.buffer = rest
            replies += self.on_mail() if self.in_data else self.on_command(unit)
        self.transport.write(replies)

    def on_mail(self):
        self.in_data = False
        self.tally.receive(self.number, perf_counter())
        if not self.delay:
            return QUEUED
        asyncio.get_running_loop().call_later(self.delay, self.transport.write, QUEUED)
        return b""

    def on_command(self, line):
        match line[:4].upper():
            case b"RCPT":
                self.number = int(NUMBER.search(line)[1])
            case b"DATA":
                self.in_data = True
                return b"354 Go on\r\n"
            case b"EHLO":
                return b"250-sink\r\n250-PIPELINING\r\n250-8BITMIME\r\n250 SMTPUTF8\r\n"
            case b"QUIT":
                return b"221 Bye\r\n"
        return b"250 OK\r\n"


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
