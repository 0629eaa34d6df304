"""The HTTP pool against loopback servers that misbehave at the level of bytes."""

import asyncio
import gzip
import re
import socket
import ssl
import threading
from contextlib import suppress
from datetime import datetime

import pytest
from standardwebhooks import Webhook
from yarl import URL

from shared.model.keys import created_at
from shared.net.exchange import MAX_REPLY_BYTES
from shared.net.http import CallFailedError, Pool
from shared.providers.webhook.signing import webhook_secret
from tests.support.providers import DiscordStandIn, SlackWebhookStandIn, TeamsStandIn, WebhookStandIn
from tests.support.sending import envelopes, meaning, send

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CLOSE = None


class RawServer:
    """Answers each request with the script's next item: bytes, CLOSE, or a coroutine function of the writer."""

    def __init__(self, script):
        self.script, self.requests, self.writers, self.tasks = list(script), [], [], []

    async def handle(self, reader, writer):
        self.writers.append(writer)
        self.tasks.append(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
                self.requests.append(head)
                answer = self.script.pop(0) if self.script else OK
                if answer is CLOSE:
                    break
                await answer(writer) if callable(answer) else writer.write(answer)
        writer.close()


@pytest.fixture
async def raw():
    started = []

    async def start(*script, tls=None):
        server = RawServer(script)
        listener = await asyncio.start_server(server.handle, "127.0.0.1", 0, ssl=tls, backlog=512)
        server.port = listener.sockets[0].getsockname()[1]
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.port}/hunter2?key=hunter2"
        started.append((server, listener))
        return server

    yield start
    for server, listener in started:
        listener.close()
        for task in server.tasks:
            task.cancel()
        await asyncio.gather(*server.tasks)


@pytest.fixture
def webhook(open_providers):
    return open_providers(secret_key="key", allowed_networks="127.0.0.1")["webhook"]


@pytest.fixture
async def pool():
    pool = Pool(None)
    yield pool
    await pool.close()


@pytest.fixture
def names(monkeypatch):
    """Takes the place of DNS: a name maps to loopback addresses, or to an event to wait for."""
    known = {}

    def look_up(host, port, *_):
        if isinstance(answer := known.get(host), threading.Event):
            answer.wait(30)
        if not isinstance(answer, list):
            raise socket.gaierror(socket.EAI_NONAME, "Name not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port)) for address in answer]

    monkeypatch.setattr("socket.getaddrinfo", look_up)
    return known


async def hang(_):
    await asyncio.Event().wait()


async def test_a_webhook_is_signed_for_its_client_and_keeps_its_id(served):
    receiver, webhook = served(WebhookStandIn, secret_key="key")
    receiver.authorization = "Basic bWU6cEBzcw=="
    url = receiver.url.replace("//", "//me:p%40ss@") + receiver.path + "?sp=%2Fa"
    (envelope,) = envelopes(webhook, url, "Привет", client="shop", contact_index=2, data={"n": 1})
    await webhook.send(envelope)
    await webhook.send(envelope)

    first, second = receiver.accepted
    event = Webhook(webhook_secret("key", "shop", url)).verify(first.body, first.headers)
    assert datetime.fromisoformat(event.pop("timestamp")) == created_at(envelope.key)
    assert event == {
        "type": "notification",
        "id": "n-1",
        "subject": None,
        "message": "Привет",
        "data": {"n": 1},
    }
    assert first.headers["webhook-id"] == second.headers["webhook-id"] == f"{envelope.key}-2"
    assert (first.body, first.path) == (second.body, f"{receiver.path}?sp=%2Fa")


@pytest.mark.parametrize("kind", [WebhookStandIn, SlackWebhookStandIn, DiscordStandIn, TeamsStandIn])
async def test_a_name_that_leads_to_a_refused_address(served, names, kind):
    provider, channel = served(kind, allowed_networks="")
    names["inner.test"] = ["127.0.0.1", "127.0.0.1"]
    outcome = await send(channel, provider.value.replace("127.0.0.1", "inner.test"))
    assert meaning(outcome) == "permanent"
    assert "TIDINGS_ALLOWED_NETWORKS" in outcome.detail
    assert not provider.calls


async def test_of_several_addresses_the_allowed_one_is_used(raw, webhook, names):
    server = await raw()
    names["mixed.test"] = ["127.0.0.2", "127.0.0.1"]
    assert meaning(await send(webhook, f"http://mixed.test:{server.port}")) == "sent"


async def test_slow_names_do_not_hold_up_others(raw, webhook, names):
    server, answered = await raw(), threading.Event()
    names.update({f"slow{n}.test": answered for n in range(50)}, **{"quick.test": ["127.0.0.1"]})
    slow = asyncio.gather(*(send(webhook, f"http://slow{n}.test") for n in range(50)))
    await asyncio.sleep(0)
    async with asyncio.timeout(10):
        assert meaning(await send(webhook, f"http://quick.test:{server.port}")) == "sent"
    answered.set()
    assert all("cannot resolve slow" in outcome.detail for outcome in await slow)


async def test_hanging_calls_do_not_hold_up_others(raw, webhook):
    stuck, healthy = await raw(*[hang] * 150), await raw()
    hanging = asyncio.gather(*(send(webhook, stuck.url) for _ in range(150)))
    await asyncio.sleep(0)
    async with asyncio.timeout(10):
        assert meaning(await send(webhook, healthy.url)) == "sent"
    hanging.cancel()
    await asyncio.wait([hanging])
    hanging.exception()


async def test_no_redirect_cookie_or_proxy(raw, webhook, monkeypatch):
    elsewhere = await raw()
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{elsewhere.port}")
    redirect = f"HTTP/1.1 307 Go\r\nLocation: {elsewhere.url}\r\nSet-Cookie: a=b\r\nContent-Length: 0\r\n\r\n"
    server = await raw(redirect.encode())
    assert (await send(webhook, server.url)).detail == "HTTP 307: redirects are not followed"
    await send(webhook, server.url)
    assert b"Cookie" not in server.requests[1]
    assert not elsewhere.requests


async def test_an_endless_reply_is_cut_off(raw, pool):
    async def endless(writer):
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        while True:
            writer.write(b"8000\r\n" + b"x" * 0x8000 + b"\r\n")
            await writer.drain()

    server = await raw(endless)
    assert len((await pool.request("POST", URL(server.url), {}, b"x")).body) == MAX_REPLY_BYTES
    await asyncio.wait_for(server.tasks[0], 10)


async def test_a_compressed_reply_is_not_expanded(raw, pool):
    packed = gzip.compress(bytes(1_000_000))
    head = f"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: {len(packed)}\r\n\r\n"
    server = await raw(head.encode() + packed)
    assert (await pool.request("POST", URL(server.url), {}, b"x")).body == packed


@pytest.mark.parametrize("rest", [b"Content-Length: 9\r\n\r\nok", b"\r\n"])
async def test_a_200_stands_though_its_body_never_ends(raw, webhook, rest):
    assert meaning(await send(webhook, (await raw(b"HTTP/1.1 200 OK\r\n" + rest)).url)) == "sent"


@pytest.mark.parametrize(
    "answer", [CLOSE, b"220 not HTTP\r\n\r\n", b"HTTP/1.1 200 OK\r\nA: " + b"a" * 99_999]
)
async def test_a_broken_reply_is_not_resent_and_does_not_show_the_url(raw, webhook, answer):
    server = await raw(answer)
    outcome = await send(webhook, server.url)
    assert (meaning(outcome), len(server.requests)) == ("transient", 1)
    assert "outcome is unknown" in outcome.detail
    assert "hunter2" not in outcome.detail


async def test_a_connection_closed_while_idle_costs_no_attempt(raw, webhook):
    server = await raw()
    await send(webhook, server.url)
    await send(webhook, server.url)
    (connection,) = server.writers
    connection.transport.abort()
    assert meaning(await send(webhook, server.url)) == "sent"
    assert len(server.requests) == 3


@pytest.mark.parametrize(("then", "expected"), [(OK, "sent"), (CLOSE, "transient")])
async def test_a_webhook_goes_once_more_if_a_kept_alive_connection_drops(raw, webhook, then, expected):
    server = await raw(OK, CLOSE, then)
    await send(webhook, server.url)
    assert meaning(await send(webhook, server.url)) == expected
    _, dropped, repeat = (re.search(rb"webhook-id: \S+", head)[0] for head in server.requests)
    assert dropped == repeat


async def test_a_call_with_no_id_to_drop_it_by_is_never_resent(raw, pool):
    server = await raw(OK, CLOSE)
    await pool.request("POST", URL(server.url), {}, b"x")
    with pytest.raises(CallFailedError, match="outcome is unknown"):
        await pool.request("POST", URL(server.url), {}, b"x")
    assert len(server.requests) == 2


async def test_certificates_are_checked(raw, webhook, server_tls, trusted):
    server = await raw(tls=server_tls)
    trusting = Pool(None, ssl.create_default_context())
    assert (await trusting.request("POST", URL(server.url), {}, b"x")).body == b"ok"
    await trusting.close()

    outcome = await send(webhook, server.url)
    assert "certificate" in outcome.detail
    assert "hunter2" not in outcome.detail
    assert len(server.requests) == 1
