"""What the broker's clients say and do on an outage, a refusal and a bug. In process, on the real broker."""

import asyncio
import ssl
import time
import uuid
from contextlib import aclosing
from itertools import pairwise
from urllib.parse import quote

import aiormq
import pytest
import trustme
from pamqp.commands import Basic
from structlog.testing import CapturingLogger
from yarl import URL

from shared.broker import admin, consumer, inspector, publisher, reconnect
from shared.broker.acks import Verdict
from shared.broker.admin import administer
from shared.broker.consumer import Consumer
from shared.broker.inspector import Inspector
from shared.broker.messages import Outgoing
from shared.broker.publisher import Confirm, Publisher
from shared.broker.reconnect import Reconnector
from shared.model.errors import BrokerUnavailableError, SetupError
from shared.runtime import in_background
from shared.settings import BrokerSettings
from shared.telemetry.metrics import Metrics
from tests.support.queues import Queues
from tests.support.tcp_proxy import TcpProxy
from tests.support.waiting import eventually

pytestmark = pytest.mark.broker

PASSWORD = "p@ss:w/o?r#d%41[,]&=+ ü"
_ADD_USERS = """
[begin
    rabbit_auth_backend_internal:add_user(Name, <<"{password}"/utf8>>, <<"tests">>),
    [rabbit_auth_backend_internal:set_permissions(Name, <<"{vhost}">>, P, P, P, <<"tests">>) || P <- Patterns]
end || {{Name, Patterns}} <- [
    {{<<"allowed">>, [<<".*">>]}}, {{<<"barred">>, [<<"^$">>]}}, {{<<"fixed">>, [<<"^$">>]}}, {{<<"outsider">>, []}}
]],
rabbit_auth_backend_internal:add_user(<<"plain">>, <<"p@ss:w,rd!$&+=;">>, <<"tests">>),
rabbit_auth_backend_internal:set_permissions(<<"plain">>, <<"{vhost}">>, <<".*">>, <<".*">>, <<".*">>, <<"tests">>).
"""


def settings(url):
    return BrokerSettings(amqp_url=str(url), delivery_limit=1)


def login(url, user, password=quote(PASSWORD, safe="")):  # noqa: B008
    return f"amqp://{user}:{password}@{url.rpartition('@')[2]}"


async def until(condition):
    return await asyncio.to_thread(eventually, condition)


async def queue_depths(url):
    async with administer(settings(url)) as opened:
        await opened.require_no_differences()
        return await opened.depths(opened.queues)


@pytest.fixture(scope="module")
def url(servers):
    url = servers.new_vhost()
    password = "".join(f"\\x{{{ord(character):x}}}" for character in PASSWORD)
    servers.evaluate_on_broker(_ADD_USERS.format(password=password, vhost=URL(url).name))

    async def declare():
        async with administer(settings(url)) as opened:
            return await opened.declare_all()

    queues = asyncio.run(declare())
    yield url
    Queues(url).delete(*queues)


@pytest.fixture
def log(monkeypatch):
    captured = CapturingLogger()
    captured.lines = lambda: [call.args[0] for call in captured.calls if call.method_name != "info"]
    for module in (admin, consumer, inspector, publisher, reconnect):
        monkeypatch.setattr(module, "log", captured)
    return captured


async def test_reserved_characters_in_a_password_work(url):
    assert "dlq" in await queue_depths(login(url, "allowed"))
    assert "dlq" in await queue_depths(login(url, "plain", "p@ss:w,rd!$&+=;"))


def test_a_backslash_in_a_password_works_or_names_its_remedy():
    """Older versions of yarl take it."""
    try:
        [parsed] = reconnect.amqp_urls(settings("amqp://user:pass\\word@127.0.0.1"), "test")
    except SetupError as error:
        assert "percent-encode" in str(error)
    else:
        assert parsed.password == "pass\\word"


REFUSALS = {
    "a wrong password": (lambda url: login(url, "allowed", "hunter2"), "user and password"),
    "no such virtual host": (lambda url: f"{url}-typo", "-typo not found; check the virtual host"),
    "no access to the virtual host": (lambda url: login(url, "outsider"), "set_permissions"),
    "no permission on the queue": (lambda url: login(url, "barred"), "set_permissions"),
    "a login mechanism that is off": (lambda url: f"{url}?auth=external", "check `auth`"),
}


@pytest.mark.parametrize("refusal", REFUSALS)
async def test_a_refusal_names_its_remedy(url, log, refusal):
    spoil, remedy = REFUSALS[refusal]
    with pytest.raises(SetupError, match=remedy) as raised:
        await queue_depths(spoil(url))
    consuming = Consumer(settings(spoil(url)), Metrics([]), "notifications", None)
    async with in_background(consuming.run()):
        assert await until(log.lines) == ["The broker refuses Tidings"]
        assert remedy in consuming.failure
    shown = f"{raised.value} {log.calls}"
    assert not any(secret in shown for secret in ("hunter2", "p@ss", "p%40ss", URL(url).password))


async def test_an_untrusted_certificate_names_its_remedy():
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    async with await asyncio.start_server(lambda *_: None, "127.0.0.1", 0, ssl=context) as server:
        with pytest.raises(SetupError, match="cafile"):
            await queue_depths(f"amqps://127.0.0.1:{server.sockets[0].getsockname()[1]}")


async def test_a_publisher_without_permission_is_unhealthy_until_it_is_granted(servers, url, log):
    publishing = Publisher(settings(login(url, "fixed")), Metrics([]))
    message = Outgoing("dlq", b"", Basic.Properties())
    async with in_background(publishing.run()):
        await publishing.connected.wait()
        assert await publishing.publish(message) is Confirm.UNKNOWN
        first = await until(lambda: publishing._reconnector.last_error)
        await until(lambda: publishing._reconnector.last_error is not first)
        assert "set_permissions" in publishing.failure
        await asyncio.to_thread(servers.grant_all, "fixed", url)
        await until(publishing.connected.is_set)
        assert await publishing.publish(message) is Confirm.STORED
    assert [call.args[0] for call in log.calls] == ["The broker refuses Tidings", "The broker is back"]


async def test_an_outage_is_no_bug(url, log):
    with TcpProxy(url) as proxy:
        publishing = Publisher(settings(proxy.url), Metrics([]))
        async with in_background(publishing.run()), aclosing(Inspector(settings(proxy.url))) as inspecting:
            await publishing.connected.wait()
            await inspecting.depths()
            proxy.disconnect()
            await until(lambda: publishing.failure)
            for _ in ("on the lost connection", "on a new one"):
                with pytest.raises(BrokerUnavailableError, match="is unavailable"):
                    await inspecting.depths()
            proxy.reconnect()
            await until(publishing.connected.is_set)
    assert log.lines() == ["Lost the broker"]


@pytest.mark.parametrize("bug", [KeyError, RuntimeError, aiormq.exceptions.ConnectionFrameError])
async def test_a_bug_in_a_session_is_logged_once_as_a_bug_and_the_link_comes_back(url, log, bug, monkeypatch):
    monkeypatch.setattr(reconnect, "RECONNECT_PAUSE", 0)
    linked, failures = Reconnector(settings(url), "test", confirms=False), []

    async def session(channel):
        failures.append(linked.failure)
        if len(failures) < 3:
            raise bug("private text")

    await linked.run(session)
    [entry] = log.calls
    assert (entry.args, type(entry.kwargs["exc_info"])) == (
        ("The broker connection failed unexpectedly",),
        bug,
    )
    assert bug.__name__ in failures[-1]
    assert "private" not in failures[-1]


async def test_a_bug_in_an_inspection_is_logged_and_the_next_one_works(url, log, monkeypatch):
    async def broken(*_):
        raise RuntimeError("private text")

    async with aclosing(Inspector(settings(url))) as inspecting:
        with monkeypatch.context() as patch:
            patch.setattr(admin.Admin, "depths", broken)
            with pytest.raises(BrokerUnavailableError, match=r"a bug .*\(RuntimeError\); see the log$"):
                await inspecting.depths()
        assert "dlq" in await inspecting.depths()
    assert log.lines() == ["Inspecting the queues failed unexpectedly"]


async def test_a_bug_in_a_command_is_not_called_an_outage(url):
    with pytest.raises(TypeError):
        async with administer(settings(url)) as opened:
            await opened.declare_queue("odd", {"x-odd": object()})


async def test_a_message_that_cannot_be_written_fails_alone(url, log):
    publishing = Publisher(settings(url), Metrics([]))
    messages = [Outgoing("dlq", b"", Basic.Properties(headers={"n": n})) for n in (1, object(), 3)]
    async with in_background(publishing.run()):
        await publishing.connected.wait()
        confirms = await asyncio.gather(*map(publishing.publish, messages))
    assert confirms == [Confirm.STORED, Confirm.REFUSED, Confirm.STORED]
    assert log.lines() == ["A message could not be published"]


async def test_a_message_whose_handler_raises_reaches_the_router_and_slows_down_there(url, log, monkeypatch):
    # From RabbitMQ 4.3, a nack would never reach the delivery limit.
    monkeypatch.delattr(aiormq.Channel, "basic_nack")
    body, calls = uuid.uuid4().bytes, []

    async def handle(message):
        calls.append((message.death_reason, time.monotonic(), message.delivery_count))
        if message.body == body:
            raise KeyError("private text")
        return Verdict.ACK

    consumers = [
        Consumer(settings(url), Metrics([]), queue, handle) for queue in ("notifications", "retry-router")
    ]
    async with in_background(*(each.run() for each in consumers)) as running:
        Queues(url).publish("notifications", body)
        await until(lambda: calls[-1:] and calls[-1][2] >= 4)
        # Stopping cuts the last pause short.
        gaps = [later[1] - earlier[1] for earlier, later in pairwise(calls)]
        for each in consumers:
            each.stop()
        await asyncio.wait(running)
    assert [reason for reason, *_ in calls[:3]] == [None, None, "delivery_limit"]
    assert min(gaps) > 0.9
    assert gaps[-1] > 1.9
    assert len(log.lines()) == 2
    assert [message.body for message in await until(lambda: Queues(url).drain("retry-router"))] == [body]
