"""Pipelining and the number of connections, against a relay that counts round trips and can be rude."""

import asyncio
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
import uvloop
from hypothesis import given
from hypothesis import strategies as st

from shared.providers.smtp.connection import Connection
from shared.providers.smtp.limit import ConnectionLimit
from shared.providers.smtp.provider import SmtpProvider, SmtpSettings
from tests.support.sending import envelopes, meaning, send
from tests.support.smtp_server import SmtpServer

TO, COPY = "user@example.com", "copy@example.com"
TOO_MANY = "421 Too many concurrent SMTP connections"
MICROSOFT = "432 4.3.2 Concurrent connections limit exceeded"


class Relay:
    """Answers all that it has read in one write. `replies` overrides by the start of a command; BODY is the dot."""

    def __init__(self):
        self.replies, self.pipelining, self.body_seconds = {}, True, 0
        self.most, self.objects_at, self.objection = 1000, "GREETING", TOO_MANY
        self.messages_per_connection = 1000
        self.sessions, self.tasks, self.delivered = [], [], []
        self.connections = self.peak = self.round_trips = self.logins = self.objections = 0

    async def serve(self, reader, writer):
        self.tasks.append(asyncio.current_task())
        self.connections += 1
        session = SimpleNamespace(
            recipients=[], in_body=False, sent=0, is_extra=len(self.sessions) >= self.most
        )
        if not session.is_extra:
            self.sessions.append(writer)
        self.peak = max(self.peak, len(self.sessions))
        with suppress(OSError, asyncio.CancelledError):
            replies, unread = [self.reply(session, "GREETING")], ""
            while True:
                writer.write("".join(f"{reply}\r\n" for reply in replies if reply).encode())
                if any(reply.startswith("421") for reply in replies) or not (
                    data := await reader.read(65536)
                ):
                    break
                self.round_trips += 1
                *lines, unread = (unread + data.decode()).split("\r\n")
                replies = []
                for line in lines:
                    if session.in_body and line == ".":
                        await asyncio.sleep(self.body_seconds)
                        session.in_body, line = False, "BODY"
                    if not session.in_body:
                        replies.append(self.reply(session, line))
        if not session.is_extra:
            self.sessions.remove(writer)
        writer.close()

    def reply(self, session, line):
        self.logins += line.startswith("AUTH")
        if session.is_extra and line.startswith(self.objects_at):
            self.objections += 1
            return self.objection
        reply = next((text for start, text in self.replies.items() if line.startswith(start)), None)
        if reply is not None:
            session.in_body = reply.startswith("354")
            return reply
        match line[:4]:
            case "GREE":
                return "220 Hello"
            case "EHLO":
                return "250-Hello\r\n" + "250-PIPELINING\r\n" * self.pipelining + "250 AUTH PLAIN"
            case "AUTH":
                return "235 OK"
            case "MAIL" if session.sent >= self.messages_per_connection:
                return "421 Too many messages in this connection"
            case "MAIL":
                session.recipients = []
            case "RCPT":
                session.recipients.append(line[9:-1])
            case "DATA":
                session.in_body = bool(session.recipients)
                return "354 Go on" if session.in_body else "554 5.5.1 No valid recipients"
            case "BODY":
                session.sent += 1
                self.delivered.append(session.recipients)
        return "250 OK"


@pytest.fixture
async def relay():
    relay = Relay()
    listener = await asyncio.start_server(relay.serve, "127.0.0.1", 0, backlog=256)
    relay.url = f"smtp://me:secret@127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    yield relay
    listener.close()
    for task in relay.tasks:
        task.cancel()
    await asyncio.gather(*relay.tasks, return_exceptions=True)


@pytest.fixture
def email_via(relay, open_providers):
    def build(*others, **settings):
        urls = ",".join([relay.url, *others])
        return open_providers(smtp_url=urls, email_from="shop@example.com", **settings)["email"]

    return build


async def at_once(email, count):
    return await asyncio.gather(*(send(email, TO) for _ in range(count)))


async def backlog(email, count):
    """Keeps as many calls in progress as the provider asks for."""
    calls, running = [], set()
    while len(calls) < count:
        while len(running) < email.concurrency and len(calls) < count:
            calls.append(asyncio.create_task(send(email, TO)))
            running.add(calls[-1])
        _, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
    return await asyncio.gather(*calls)


def meanings(outcomes):
    return set(map(meaning, outcomes))


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():  # noqa: ASYNC110 - nothing signals it
            await asyncio.sleep(0.005)


@pytest.mark.parametrize(
    ("pipelining", "cc", "round_trips"),
    [(True, [], 2), (True, [COPY], 2), (False, [], 4), (False, [COPY], 5)],
)
async def test_round_trips(relay, email_via, pipelining, cc, round_trips):
    relay.pipelining, email = pipelining, email_via()
    await send(email, TO)
    relay.round_trips = 0
    await send(email, TO, cc=cc)
    assert (relay.round_trips, relay.delivered[-1]) == (round_trips, [TO, *cc])


@pytest.mark.parametrize("pipelining", [True, False])
@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ({f"RCPT TO:<{TO}": "550 5.1.1 No such user"}, "dead"),
        ({f"RCPT TO:<{TO}": '451 4.7.1 Ratelimit "to" exceeded'}, "throttled"),
        ({"RCPT": "550 5.1.1 No such user"}, "dead"),
        ({"RCPT": "550 5.1.1 No such user", "DATA": "354 Go on"}, "dead"),
        ({"MAIL": "553 5.7.1 Sender address rejected", "RCPT": "503 5.5.1 Need MAIL"}, "operator"),
        ({f"RCPT TO:<{COPY}": "421 4.3.0 Closing"}, "transient"),
        ({"DATA": "451 4.3.0 Later"}, "transient"),
        ({"DATA": "250 OK"}, "transient"),
        ({"RCPT": "Hello?"}, "transient"),
    ],
)
async def test_a_refused_envelope_reaches_nobody(relay, email_via, pipelining, replies, expected):
    relay.pipelining, relay.replies, email = pipelining, replies, email_via()
    outcome = await send(email, TO, cc=[COPY])
    assert (meaning(outcome), outcome.may_have_arrived, outcome.account_wide) == (expected, False, False)

    relay.replies = {}
    assert meaning(await send(email, "next@example.com")) == "sent"
    assert relay.delivered == [["next@example.com"]]


@given(st.lists(st.integers(0, 60)))
def test_replies_may_be_cut_anywhere(cuts):
    data, cuts = b"250 OK\r\n550-5.1.1 No\r\n550-5.1.1 such\r\n550 user\xff\r\n354\r\n", sorted(cuts)

    async def read():
        ignore = lambda *_: None  # noqa: E731
        connection = Connection(SimpleNamespace(set_protocol=ignore, is_closing=ignore, write=ignore), ())
        answered = connection.send(b"", 3)
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            connection.data_received(data[start:end])
        assert answered.done()
        return connection.replies

    assert uvloop.run(read()) == [(250, "OK"), (550, "5.1.1 No 5.1.1 such user\ufffd"), (354, "")]


@pytest.mark.parametrize("mode", ["tls", "starttls"])
def test_tls_on_the_event_loop_that_the_services_use(server_tls, trusted, only_settings, mode):
    async def send_two(url):
        email = SmtpProvider(SmtpSettings(smtp_url=url, email_from="shop@example.com"), None)
        outcomes = [await send(email, TO, "x" * 90_000) for _ in range(2)]
        await email.close()
        return outcomes

    only_settings()
    with SmtpServer(**{mode: server_tls}) as server:
        assert meanings(uvloop.run(send_two(server.url))) == {"sent"}
    assert (server.connections, [mail.encrypted for mail in server.accepted]) == (1, [True, True])


async def test_connections_grow_to_the_ceiling_and_spare_ones_close(relay, email_via, monkeypatch):
    relay.body_seconds, email = 0.1, email_via(smtp_connections="20")
    monkeypatch.setattr("shared.providers.smtp.pool.SPARE_SECONDS", 0.3)
    await until_grown(email, 19)
    assert meanings(await at_once(email, 60)) == {"sent"}
    assert (relay.peak, email.max_concurrency) == (20, 20)
    await until(lambda: len(relay.sessions) == 1)


async def until_grown(email, concurrency):
    async with asyncio.timeout(20):
        while email.concurrency != concurrency:
            await backlog(email, 20)


@pytest.mark.parametrize(
    ("stage", "objection"),
    [
        ("GREETING", TOO_MANY),
        ("GREETING", "421 4.7.0 mx.example Error: too many connections from 127.0.0.1"),
        *((stage, MICROSOFT) for stage in ("AUTH", "MAIL", "DATA", "BODY")),
    ],
)
async def test_a_relays_limit_fails_no_call_and_is_remembered(relay, email_via, stage, objection):
    relay.most, relay.objects_at, relay.objection, relay.body_seconds = 3, stage, objection, 0.005
    email = email_via()
    while not relay.objections:
        assert meanings(await at_once(email, 30)) == {"sent"}
    await until(lambda: email.max_concurrency == 3)
    sent, connections = len(relay.delivered), relay.connections

    assert meanings(await backlog(email, 30)) == {"sent"}
    assert (email.concurrency, relay.connections, len(relay.delivered)) == (3, connections, sent + 30)


@pytest.mark.parametrize("stage", ["GREETING", "MAIL"])
async def test_other_processes_hold_every_connection(relay, email_via, stage):
    relay.most, relay.objects_at = 0, stage
    outcome = await send(email_via(), TO)
    assert (outcome.result, outcome.account_wide, relay.connections) == ("throttled", True, 1)


async def test_a_connection_that_is_never_greeted_delays_no_call(relay, email_via):
    relay.most, relay.objection, relay.body_seconds = 1, "", 0.005
    assert meanings(await at_once(email_via(), 10)) == {"sent"}


async def test_a_long_wait_for_a_connection_is_no_failure(relay, email_via):
    email = email_via(smtp_connections="1", send_timeout="1s")
    relay.replies = {"BODY": ""}
    first = asyncio.create_task(send(email, TO))
    await until(lambda: relay.logins)
    outcome = await send(email, TO)
    first.cancel()
    await asyncio.wait([first])
    assert (outcome.result, outcome.account_wide) == ("throttled", False)


async def test_a_cancelled_wait_has_sent_nothing_and_blocks_no_later_call(relay, email_via):
    relay.replies, email = {"GREETING": ""}, email_via()
    (envelope,) = envelopes(email, TO)
    call = asyncio.create_task(email.send(envelope))
    await until(lambda: relay.connections)
    call.cancel()
    await asyncio.wait([call])
    relay.replies = {}
    assert (envelope.may_have_arrived, meaning(await send(email, TO))) == (False, "sent")


async def test_every_connection_reaches_its_share_of_messages(relay, email_via):
    relay.messages_per_connection = 2
    assert meanings(await backlog(email_via(), 100)) == {"sent"}
    assert len(relay.delivered) == 100


async def test_calls_share_one_failed_login(relay, email_via):
    relay.replies = {"AUTH": "535 5.7.8 Password expired"}
    outcomes = await at_once(email_via(), 50)
    assert (meanings(outcomes), relay.logins) == ({"operator"}, 1)
    assert all(outcome.account_wide for outcome in outcomes)


async def test_open_connections_outlast_the_password(relay, email_via):
    email = email_via()
    await send(email, TO)
    relay.replies, relay.body_seconds = {"AUTH": "535 5.7.8 Password expired"}, 0.002
    assert meanings(await at_once(email, 50)) == {"sent"}
    assert relay.logins <= 3


async def test_one_call_probes_a_relay_after_its_cooldown(relay, email_via, monkeypatch):
    with SmtpServer() as backup:
        email, relay.replies = email_via(backup.url), {"BODY": "451 4.3.0 Queue error"}
        monkeypatch.setattr("shared.providers.smtp.provider.COOLDOWN_SECONDS", 0)
        await send(email, TO)
        monkeypatch.setattr("shared.providers.smtp.provider.COOLDOWN_SECONDS", 30)
        relay.replies = {}
        await at_once(email, 10)
        assert (len(relay.delivered), len(backup.accepted)) == (1, 10)
        await at_once(email, 10)
        assert (len(relay.delivered), len(backup.accepted)) == (11, 10)


async def test_one_recipients_limit_puts_no_relay_in_cooldown(relay, email_via):
    with SmtpServer() as backup:
        email, relay.replies = (
            email_via(backup.url),
            {f"RCPT TO:<{COPY}": '451 4.7.1 Ratelimit "to" exceeded'},
        )
        backup.always("MAIL", "454 Throttling failure: Maximum sending rate exceeded")
        outcome = await send(email, COPY)
        assert (outcome.result, outcome.account_wide) == ("throttled", False)
        await send(email, TO)
    assert (relay.delivered, relay.connections) == ([[TO]], 1)


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        (lambda busy: 0.09, range(95, 96)),
        (lambda busy: 2, range(95, 96)),
        (lambda busy: busy / 10, range(10, 21)),
    ],
    ids=["distant", "slow", "one at a time"],
)
def test_connections_grow_only_while_that_helps(seconds, expected):
    limit = ConnectionLimit(100)
    for _ in range(2000):
        limit.note_sent(seconds(limit.for_backlogs), limit.for_backlogs)
    assert limit.for_backlogs in expected


@pytest.mark.parametrize(("most", "refusals", "allowed"), [(3, 6, 3), (100, 0, 100)])
def test_a_limit_is_probed_rarely(monkeypatch, most, refusals, allowed):
    limit, now, refused = ConnectionLimit(100), time.monotonic(), 0
    monkeypatch.setattr("shared.providers.smtp.limit.time", SimpleNamespace(monotonic=lambda: now))
    limit.lower(3, was_refused=True)
    for _ in range(30_000):
        now += 0.1
        limit.note_sent(0.1, limit.for_backlogs)
        if limit.for_backlogs > most:
            limit.lower(most, was_refused=True)
            refused += 1
    assert (refused, limit.allowed) == (refusals, allowed)
