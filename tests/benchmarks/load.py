"""The load generator: ready-made requests over keep-alive connections."""

import asyncio
import json
import random
import string
from contextlib import asynccontextmanager, closing
from time import perf_counter

import httptools

from tidings.local.ports import LOOPBACK

API_KEY = "benchmark-api-key-0123456789abcdef"
HEAD = (
    f"%s %s HTTP/1.1\r\nHost: {LOOPBACK}\r\nAuthorization: Bearer %s\r\n"
    "Content-Type: application/json\r\nContent-Length: %d\r\n\r\n"
)
# Stands for the notification's number, and is as wide as one.
SLOT = "@NUMBER@"
NAME = f"bench-{SLOT}"
TEMPLATE_NAME = "order"


class RunError(Exception):
    """A run cannot go on, so it has no figures."""


def message_of(size):
    # Random words, because PostgreSQL would compress a repeated letter to nothing.
    letters = random.Random(0).choices(string.ascii_lowercase + " " * 5, k=size - len(NAME) - 2)
    return f"{NAME} {''.join(letters)}."


def http_request(method, path, body=b"", key=API_KEY):
    return (HEAD % (method, path, key, len(body))).encode() + body


class Requests:
    """Makes the POST for a run of numbers, each of which fills the slots of a body. The bodies take turns."""

    def __init__(self, path, bodies, key=API_KEY):
        self.path, self.key = path, key
        self.pieces = [json.dumps(body).encode().split(SLOT.encode()) for body in bodies]

    def body(self, number):
        return (b"%08d" % number).join(self.pieces[number % len(self.pieces)])

    def __call__(self, numbers):
        items = [self.body(number) for number in numbers]
        body = items[0] if len(items) == 1 else b"[%s]" % b",".join(items)
        return http_request("POST", self.path, body, self.key)


class Client(asyncio.Protocol):
    def __init__(self):
        self.parser = httptools.HttpResponseParser(self)
        self.reply = None

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, part):
        self.body += part

    def on_message_complete(self):
        if not self.reply.done():
            self.reply.set_result(self.parser.get_status_code())

    def connection_lost(self, error):
        if self.reply and not self.reply.done():
            self.reply.set_exception(ConnectionError("closed before answering"))

    def ask(self, request):
        """A future of the reply's status code."""
        if self.transport.is_closing():
            raise ConnectionError("closed while idle")
        self.body = b""
        self.reply = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self.reply


@asynccontextmanager
async def connected(port, protocol=Client):
    transport, client = await asyncio.get_running_loop().create_connection(protocol, LOOPBACK, port)
    with closing(transport):
        yield client


async def ask(port, request):
    """The reply's status code and body, over a connection of its own."""
    async with connected(port) as client:
        return await client.ask(request), client.body


async def status_of(port, path):
    """The status code of a GET, or None while nothing serves the port."""
    try:
        return (await ask(port, http_request("GET", path)))[0]
    except ConnectionError:
        return None


async def put_template(port, template):
    request = http_request("PUT", f"/templates/{TEMPLATE_NAME}", json.dumps(template).encode())
    status, body = await ask(port, request)
    if status >= 300:
        raise RunError(f"the gateway answered {status} to the template: {body[:300]!r}")


async def post_all(port, requests, numbers, tally, *, clients=1, per_post=1, pause=None, protocol=Client):
    """Posts every number. Each client waits for its reply, and then for `pause()`, before its next POST."""
    batches = (numbers[start : start + per_post] for start in range(0, len(numbers), per_post))

    async def keep_posting():
        async with connected(port, protocol) as client:
            for batch in batches:
                request = requests(batch)
                tally.post(batch, perf_counter())
                if (status := await client.ask(request)) not in (200, 202):
                    raise RunError(f"the gateway answered {status}: {client.body[:300]!r}")
                if pause:
                    await pause()

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(clients):
                group.create_task(keep_posting())
    except* (RunError, ConnectionError) as errors:
        raise RunError(f"a POST failed: {errors.exceptions[0]}") from None
