"""The `/me` calls of the inbox, and its stream."""

import asyncio
import json
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import datetime
from http.client import IncompleteRead
from urllib.parse import urlsplit

import psutil
import pytest

from gateway.http.turns import MAX_IN_PROGRESS, Turns
from shared.db.inbox_writes import NewItem
from shared.features.inbox.due import DueStreams
from shared.features.inbox.limits import MAX_STREAMS_OF_A_PERSON, NoRoomError, StreamLimits, stream_budget
from shared.features.inbox.stream import Stream
from shared.features.preferences.tokens import Grant, serializer
from shared.model.keys import new_key
from shared.runtime import in_background
from tests.db.test_pgbouncer import pooled_url  # noqa: F401
from tests.features.test_recipient_privacy import prune
from tests.support.inbox import Event, EventStream, Owner
from tests.support.people import People, email, unique
from tests.support.system import SECRET_KEY
from tests.support.tcp_proxy import TcpProxy
from tests.support.waiting import eventually

EXPIRED = Event("expired", None, {})
LONG = "x" * 100_000


def count(number, unread):
    return Event("unread", number, {"unread": unread})


def ids(items):
    return [item["id"] for item in items]


def add_rows(owner, rows, message="Hello"):
    """Items with no notification, for an empty inbox."""
    owner.system.sql(
        """
        WITH inbox AS (INSERT INTO inboxes SELECT key, 0, $2::int, $2 FROM recipients WHERE id = $1 RETURNING key)
        INSERT INTO inbox_items (key, inbox, number, id, message)
        SELECT gen_random_uuid(), key, number, number, $3 FROM inbox, generate_series(1, $2) AS number
        """,
        *(owner.id, rows, message),
    )


@pytest.fixture
def ana(people):
    return Owner(people, email())


@pytest.fixture(scope="module")
def shop(people):
    return People(people.system, people.system.new_client("shop"))


@pytest.fixture(scope="module")
def broker_link(people):
    with TcpProxy(people.system.settings["amqp_url"]) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def second(people, broker_link):
    """Another gateway."""
    return people.system.launch("gateway", amqp_url=broker_link.url, log_level="debug").ready()


def test_items_are_listed_newest_first_in_pages(ana):
    assert ana.page() == {"items": [], "unread": 0, "nextCursor": None}
    fields = {"subject": "Née", "message": "Two\nlines", "url": "/orders/1", "category": "orders"}
    sent = [ana.send(**fields), *(ana.send() for _ in range(3))]

    pages = ana.pages(limit=2)
    assert list(map(ids, pages)) == [[sent[3], sent[2]], [sent[1], sent[0]]]
    oldest = pages[1][1]
    assert datetime.fromisoformat(oldest.pop("at")).timestamp() == pytest.approx(time.time(), abs=60)
    assert oldest == {"id": sent[0], **fields, "read": False, "archived": False}
    assert ana.page(limit=1)["unread"] == 4


def test_a_page_is_bounded_in_bytes(ana):
    add_rows(ana, 7, LONG)
    assert list(map(ids, ana.pages(limit=200))) == [["7", "6", "5"], ["4", "3", "2"], ["1"]]


def test_one_item_is_read_archived_and_restored(ana):
    odd, plain = ana.send(id=f"a/b ü?%2F😀/{unique()}"), ana.send(id="stream")
    changes = [{"read": True}, {"read": True}, {"archived": True}, {"read": False}]
    replies = [ana.change(odd, **change) for change in changes]
    assert [(each["read"], each["archived"], each["unread"]) for each in replies] == [
        (True, False, 1),
        (True, False, 1),
        (True, True, 1),
        (False, True, 1),
    ]
    assert ids(ana.page()["items"]) == [plain]
    assert [item | {"unread": 1} for item in ana.page(archived=True)["items"]] == replies[-1:]
    assert ana.change(odd, archived=False)["unread"] == 2
    assert ana.change(plain, read=True, archived=True)["unread"] == 1


def test_all_items_up_to_one_are_changed(ana):
    sent = [ana.send() for _ in range(4)]
    ana.change(sent[0], archived=True)
    assert ana.change(read=True, upTo=sent[2]) == {"changed": 3, "unread": 1}
    assert [bool(ana.people.get(each)["seenAt"]) for each in sent] == [True, True, True, False]
    assert ana.change(read=True) == {"changed": 1, "unread": 0}
    assert ana.change(read=False) == {"changed": 4, "unread": 3}
    assert ana.change(archived=True) == {"changed": 3, "unread": 0}


def test_a_large_inbox_is_changed_and_exported_in_pages(ana):
    add_rows(ana, 2500)
    assert ana.change(read=True, archived=True) == {"changed": 2500, "unread": 0}
    newest = ana.send()
    exported = ana.people.call("GET", f"/recipients/{ana.id}/export")["inbox"]
    assert [(each["id"], each["read"], each["archived"]) for each in exported] == [
        (newest, False, False),
        *((str(number), True, True) for number in range(2500, 0, -1)),
    ]


def test_bad_input_is_refused(ana):
    sent = ana.send()
    bodies = [
        {},
        [],
        {"read": "perhaps"},
        {"reed": True},
        {"read": True, "upTo": ""},
        {"read": True, "upTo": "\0"},
    ]
    replies = [ana.request("PATCH", item, body) for item in ("", sent) for body in bodies]
    replies += [ana.request("GET", **query) for query in ({"limit": 0}, {"cursor": "9" * 30}, {"read": True})]
    replies += [
        ana.request("PATCH", "\0", {"read": True}),
        ana.request("PATCH", "", {"read": True}, upTo=sent),
    ]
    replies += [ana.request("GET", "stream", lastEventId="-1")]
    assert {reply.status_code for reply in replies} == {422}
    assert ana.page()["unread"] == 1


def test_a_token_opens_only_its_own_inbox(ana, people, shop):
    sent, neighbour, namesake = ana.send(), Owner(people), Owner(shop)
    shop.call("PUT", f"/recipients/{ana.id}", {})
    namesake.token = shop.call("POST", f"/recipients/{ana.id}/token")["token"]
    for other in (neighbour, namesake):
        assert other.page()["items"] == []
        assert other.request("PATCH", sent, {"read": True}).status_code == 404
        assert other.request("PATCH", "", {"read": True, "upTo": sent}).status_code == 404
        assert other.change(read=True) == {"changed": 0, "unread": 0}
    assert (ana.page()["unread"], people.get(sent)["seenAt"]) == (1, None)
    # The client sends the operator's key.
    assert [people.request("GET", path).status_code for path in ("/me/inbox", "/me/inbox/stream")] == [
        401,
        401,
    ]
    assert people.system.api.get("/me/inbox", params={"token": ana.token}).status_code == 401


def test_any_origin_may_call(ana):
    origin = {"Origin": "https://shop.example"}
    asked = {
        "Access-Control-Request-Method": "GET",
        "Access-Control-Request-Headers": "authorization,last-event-id",
    }
    allowed = ana.system.api.options("/me/inbox/stream", headers=origin | asked).raise_for_status()
    assert allowed.headers["Access-Control-Allow-Headers"] == "authorization,last-event-id"
    with EventStream(ana.system.gateway.url, origin, token=ana.token) as stream:
        headers = [stream.reply.headers[name] for name in ("Access-Control-Allow-Origin", "Content-Type")]
        assert headers == ["*", "text/event-stream; charset=utf-8"]


@pytest.mark.parametrize("change", ["read", "archived"])
def test_reading_or_archiving_stops_an_escalation(ana, people, receiver, change):
    fields = {"channels": ["inbox", "email"], "strategy": "send_until_seen", "callbackUrl": receiver.url}
    [sent] = ana.send_many(1, **fields)
    eventually(lambda: people.get(sent)["nextStepAt"])
    ana.change(sent, **{change: True})

    detail = people.get(sent)
    assert (detail["status"], detail["nextStepAt"], len(detail["attempts"])) == ("sent", None, 1)
    eventually(lambda: "notification.seen" in [json.loads(call.body)["type"] for call in receiver.calls])


def test_the_count_is_exact_whatever_happens_at_once(ana, people, second):
    chance, sent = random.Random(1), ana.send_many(12)
    people.system.wait_until_finished()
    steps = [
        lambda item, body: ana.request("PATCH", item, body),
        lambda item, body: ana.system.api.patch(
            f"{second.url}/me/inbox/{item}", json=body, headers=ana.headers
        ),
        lambda item, body: ana.request("PATCH", "", body | {"upTo": item}),
        lambda item, _: people.request("DELETE", f"/notifications/{chance.choice([item, sent[-1]])}"),
        lambda *_: people.request(
            "POST", "/notifications", ana.notification(isImmediate=chance.random() < 0.5)
        ),
    ]

    def act(_):
        body = {chance.choice(["read", "read", "archived"]): chance.random() < 0.4}
        return chance.choice(steps)(chance.choice(sent), body).status_code

    with ThreadPoolExecutor(12) as pool:
        assert max(pool.map(act, range(200))) < 500
    people.system.wait_until_finished()
    page = ana.page(limit=200)
    assert page["unread"] == sum(not item["read"] for item in page["items"]) > 0


def test_streams_get_what_other_processes_store_and_change(ana, second):
    ana.send()
    with ana.stream() as here, ana.stream(second) as there:
        tabs = (here, there)
        assert list(map(next, tabs)) == [count(1, 1)] * 2
        inline = ana.send(message="Two\n\ndata: lines")
        assert list(map(next, tabs)) == [Event(None, 2, ana.page()["items"][0] | {"unread": 2})] * 2
        [deferred] = ana.send_many(1)
        assert [(event.id, event.data["id"]) for event in map(next, tabs)] == [(3, deferred)] * 2
        ana.change(inline, read=True)
        assert list(map(next, tabs)) == [count(3, 2)] * 2


def test_wakeups_bring_items_sooner_than_the_poll_beside_a_noisy_client(ana, shop, second):
    noisy, delays = Owner(shop), []
    with noisy.stream(second), ana.stream(second) as stream:
        noisy.send_many(1000)
        for _ in range(9):
            started = time.monotonic()
            assert ana.send_many(1) == [event.data["id"] for event in stream.items(1)]
            delays.append(time.monotonic() - started)
    # Each would wait for nearly a whole interval of the poll.
    assert sorted(delays)[4] < 1


def test_a_stream_resumes_after_its_last_event(ana):
    sent = [ana.send() for _ in range(4)]
    ana.change(sent[2], archived=True)
    url = ana.system.gateway.url
    for resumed in (
        EventStream(url, token=ana.token, lastEventId=1),
        EventStream(url, {"Last-Event-ID": 1}, token=ana.token, lastEventId=3),
    ):
        with resumed:
            assert next(resumed) == count(1, 3)
            assert [event.data["id"] for event in resumed.items(3)] == sent[1:]
    with ana.stream(after=99) as ahead:
        assert next(ahead) == count(4, 3)
        assert ana.send() == next(ahead).data["id"]


def test_a_stream_catches_up_without_the_broker(ana, second, broker_link):
    with ana.stream(second) as stream:
        assert next(stream) == count(0, 0)
        broker_link.disconnect()
        try:
            assert ana.send() == next(stream).data["id"]
        finally:
            broker_link.reconnect()
    second.ready()


def test_removals_keep_the_count_and_reach_the_stream(ana, people):
    withdrawn, _ = ana.send(), ana.send(channels=["inbox", "email"])
    ana.change(ana.send(), read=True)
    ana.send()
    with ana.stream() as stream:
        assert next(stream) == count(4, 3)
        people.call("DELETE", f"/notifications/{withdrawn}")
        [address] = people.call("GET", f"/recipients/{ana.id}")["contacts"]
        people.call("POST", "/erase", {"contact": f"email:{address['value']}"})
        assert (len(ana.page()["items"]), ana.page()["unread"]) == (2, 1)
        assert count(4, 1) in stream
        prune(people)
        assert count(4, 0) in stream
    assert ana.page() == {"items": [], "unread": 0, "nextCursor": None}


def test_a_stream_ends_with_its_token_its_recipient_or_its_clients_access(people, second):
    leaving = People(people.system, people.system.new_client("leaving"))
    owners = expiring, deleted, _ = Owner(people), Owner(people), Owner(leaving)
    signer = serializer([SECRET_KEY])
    expiring.token = signer.dumps([*signer.loads(expiring.token)[:3], time.time() + 3])
    with ExitStack() as stack:
        streams = [stack.enter_context(EventStream(second.url, token=each.token)) for each in owners]
        assert list(map(next, streams)) == [count(0, 0)] * 3
        people.call("DELETE", f"/recipients/{deleted.id}")
        people.call("PUT", f"/recipients/{deleted.id}", {})
        people.system.sql("UPDATE client_keys SET valid_until = now() WHERE client = 'leaving'")
        assert list(map(list, streams)) == [[EXPIRED]] * 3

    logs = "".join(service.log.read_text() for service in people.system.services)
    for owner in owners:
        calls = [("GET", ""), ("GET", "stream"), ("PATCH", ""), ("PATCH", "item")]
        assert {owner.request(*call, {"read": True}).status_code for call in calls} == {401}
        assert owner.token.rpartition(".")[2] not in logs


def test_a_person_has_a_limit_of_streams(ana, people):
    def status(owner):
        with owner.stream() as stream:
            return stream.reply.status

    with ExitStack() as stack:
        streams = [stack.enter_context(ana.stream()) for _ in range(MAX_STREAMS_OF_A_PERSON)]
        assert (status(ana), status(Owner(people))) == (429, 200)
        assert {next(stream).name for stream in streams} == {"unread"}
    eventually(lambda: status(ana) == 200)


def test_a_request_pipelined_behind_a_stream_does_not_keep_its_place(ana):
    request = f"GET /me/inbox/stream?token={ana.token} HTTP/1.1\r\nHost: x\r\n\r\n".encode()
    for _ in range(MAX_STREAMS_OF_A_PERSON):
        with socket.create_connection(("127.0.0.1", urlsplit(ana.system.gateway.url).port)) as connection:
            connection.sendall(request * 2)
            assert connection.recv(100).startswith(b"HTTP/1.1 200")

    def has_room():
        ana.send()  # a write finds that a socket has been closed
        with ana.stream() as stream:
            return stream.reply.status == 200

    eventually(has_room)


async def test_a_persons_requests_take_turns_up_to_a_limit():
    turns, running, done = Turns(), [], asyncio.Event()

    async def request(key):
        async with turns.taking(key):
            running.append(key)
            await done.wait()

    tasks = [asyncio.create_task(request(key)) for key in ["a"] * (MAX_IN_PROGRESS + 1) + ["b"]]
    await asyncio.sleep(0)
    assert running == ["a", "a", "a", "b"]
    done.set()
    assert [each.status_code for each in await asyncio.gather(*tasks, return_exceptions=True) if each] == [
        429
    ]


def test_the_client_with_fewest_due_streams_is_read_first():
    due = DueStreams()
    for client in "aaaaaaab":
        due.add(Stream(Grant(client, "id", "key", 0), None))
    assert ([each.grant.client for each in due.take(4)], len(due)) == (list("baaa"), 4)


def test_one_client_leaves_room_for_the_streams_of_others():
    limits = StreamLimits(100)

    def fill(client):
        taken = 0
        with suppress(NoRoomError):
            while taken <= 100:
                limits.take(Grant(client, "id", "key", 0), 0)
                taken += 1
        return taken

    assert [fill(client) for client in ("a", "b", "c")] == [95, 5, 0]
    limits.give_back(Grant("a", "id", "key", 0))
    assert fill("c") == 1


@pytest.mark.parametrize(
    ("files", "calls", "streams"), [(1024, 512, 128), (20_000, 3000, 11_000), (32_000, 3000, 20_000)]
)
def test_streams_stay_within_the_open_files(monkeypatch, files, calls, streams):
    monkeypatch.setattr("resource.getrlimit", lambda _: (files, files))
    assert stream_budget(calls) == streams


class StalledConnection:
    """It takes small writes, and no large one."""

    def __init__(self):
        self.writes, self.largest, self.is_closed = asyncio.Queue(), 0, False

    def write(self, events):
        self.writes.put_nowait(events)
        self.largest = max(self.largest, len(events))

    def is_backed_up(self):
        return self.largest > 1000

    def close(self):
        self.is_closed = True


async def test_idle_streams_get_comments_and_the_slowest_reader_makes_room(in_process, monkeypatch):
    for name, value in {
        "POLL_INTERVAL": 0.01,
        "_KEEP_ALIVE_INTERVAL": 0.01,
        "_MAX_BACKLOG_BYTES": 250_000,
    }.items():
        monkeypatch.setattr(f"shared.features.inbox.streams.{name}", value)
    runtime, connections = (await in_process()).runtime, [StalledConnection() for _ in range(3)]
    async with asyncio.timeout(45), in_background(runtime.streams.run()):
        for connection in connections:
            person = (await runtime.recipients.save("default", unique(), {}, replaces=True)).new
            grant = Grant("default", person.id, person.key, time.time() + 60)
            runtime.streams.start(runtime.streams.admit(grant, connection))
            assert (await connection.writes.get()).startswith(b"event: unread")
            assert await connection.writes.get() == b":\n\n"
            await runtime.providers["inbox"].store(
                NewItem(new_key(), person.key, "id", None, None, None, LONG)
            )
            while not connection.is_backed_up():
                await connection.writes.get()
    assert [each.is_closed for each in connections] == [True, False, False]


def test_a_slow_reader_costs_little_and_misses_nothing_across_a_restart(ana, people, second):
    add_rows(ana, 600, LONG)
    memory = psutil.Process(second.process.pid).memory_info
    before, other = memory().rss, Owner(people)
    with ana.stream(second, after=0) as slow, other.stream(second) as quick:
        numbers = [event.id for event in slow.items(150)]
        # Each of these takes a turn, in which the slow one could have had another megabyte.
        for _ in range(45):
            assert other.send() == quick.items(1)[0].data["id"]
        assert memory().rss - before < 25e6

        started = time.monotonic()
        assert second.stop() == 0
        assert time.monotonic() - started < 8  # it would wait for as long as a send may take
        assert list(quick) == []
        with pytest.raises((IncompleteRead, ConnectionResetError)):
            slow.reply.read()
    newest = ana.send()
    with ana.stream(second.start().ready(), after=numbers[-1]) as resumed:
        rest = resumed.items(451)
    assert (numbers + [event.id for event in rest], rest[-1].data["id"]) == (list(range(1, 602)), newest)
    assert not [entry for entry in second.entries() if entry.get("exception")]


@pytest.mark.debian
def test_it_works_behind_pgbouncer(new_system, pooled_url):  # noqa: F811
    ana = Owner(People(new_system(database_url=pooled_url).start()))
    with ana.stream() as stream:
        sent = ana.send_many(50)
        assert sorted(event.data["id"] for event in stream.items(50)) == sorted(sent)
        assert ana.change(sent[0], archived=True)["unread"] == 49
        assert ana.change(read=True) == {"changed": 50, "unread": 0}
        assert count(50, 0) in stream
        ana.people.call("DELETE", f"/recipients/{ana.id}")
        assert EXPIRED in stream
