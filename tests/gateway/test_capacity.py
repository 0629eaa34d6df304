"""How clients share the gateway, in process."""

import asyncio
import json
import socket
import threading
from contextlib import nullcontext
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode

import pytest
import uvicorn
from hypothesis import given
from hypothesis import strategies as st

from gateway.http import connections, key_checks
from gateway.http.forms import parse_form
from gateway.http.limits import KEYLESS, Load, Reservation
from gateway.http.problems import HttpError
from shared.features.capacity.decoding import Decoding
from shared.features.capacity.shares import Shares
from shared.features.capacity.threads import in_thread
from shared.model.errors import MalformedBodyError
from shared.model.intake import MAX_ARRAY_LENGTH, decode_json
from shared.model.json_array import is_array, split_array
from shared.runtime import in_background

VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text('a,]\\"é😀'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('é"]'), inner, max_size=3),
    max_leaves=5,
)


def outcome(read, body):
    try:
        return json.dumps(read(body))
    except MalformedBodyError as error:
        return str(error)


def by_items(body):
    return [decode_json(item) for item in split_array(body)]


@given(st.lists(VALUES, max_size=4), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32-be"]))
def test_an_array_is_read_by_items_as_it_is_read_whole(items, encoding):
    body = f" {json.dumps(items, ensure_ascii=False, indent=1)}\n".encode(encoding)
    assert is_array(body)
    assert outcome(by_items, body) == json.dumps(items)


@pytest.mark.parametrize(
    "body", [b"[", b"[1", b"[1 2]", b"[,1]", b"[1] x", '["é",\n"é" x]'.encode(), b'["a\xff"]', b"[" * 5000]
)
def test_a_malformed_array_gets_the_same_message(body):
    assert outcome(by_items, body) == outcome(decode_json, body)


@pytest.mark.parametrize(
    "value", ["1.10", "1e999", "NaN", "1" * 30, "-0", '"\\ud800"', '{"a":1,"a":2}', "1,"]
)
def test_a_dense_body_is_decoded_as_a_small_one_is(value):
    for read in (decode_json, by_items):
        dense = f'[{value},"{"," * 70_000}"]'.encode()
        assert outcome(read, dense).replace("," * 70_000, "") == outcome(
            decode_json, f'[{value},""]'.encode()
        )


@given(st.dictionaries(st.text(min_size=1), st.text(), max_size=3), st.integers(16_370, 16_384))
def test_a_form_is_decoded_as_the_standard_library_does(fields, padding):
    body = urlencode({name: "x" * padding + value for name, value in fields.items()}) + "&&flag&a=%=b"
    expected = {name: value.replace("\r\n", "\n") for name, value in parse_qsl(body, keep_blank_values=True)}
    assert parse_form(body.encode()) == expected


def test_an_array_that_is_too_long_is_not_read_to_its_end():
    assert len(split_array(b"[" + b"1," * 400_000)) == MAX_ARRAY_LENGTH + 1


def test_each_client_leaves_room_for_the_next():
    shares, taken = Shares(90), []
    for client in "abc":
        taken.append(max(amount for amount in range(91) if shares.fits(client, amount)))
        shares.add(client, taken[-1])
    assert taken == [60, 20, 6]


async def test_dense_json_waits_for_its_own_clients_share_only():
    decoding, dense, entered = Decoding(), json.dumps([[]] * 100_000).encode(), []

    async def read(client):
        async with decoding.read(client, dense if client == "a" else b"[%s]" % (b" " * 9000), len):
            entered.append(client)

    async with decoding.read("a", dense, len):
        second = asyncio.create_task(read("a"))
        await read("b")
    await second
    assert (entered, decoding.total) == (["b", "a"], 0)


async def test_one_clients_long_work_leaves_a_thread_to_others():
    finish = threading.Event()
    slow = [asyncio.create_task(in_thread("a", finish.wait, 30)) for _ in range(5)]
    await asyncio.sleep(0)
    await in_thread("b", finish.set)
    assert await asyncio.gather(*slow) == [True] * 5


async def post(load, client, content, *, stalls=False):
    messages = asyncio.Queue()
    messages.put_nowait({"type": "http.request", "body": content, "more_body": stalls})
    try:
        with Reservation(load, client) as reservation:
            await reservation.read_body(messages.get, 1000)
    except HttpError as error:
        return error.status_code
    return 200


@pytest.mark.parametrize("limits", [(3, 1000), (1000, 30)], ids=["requests", "bytes"])
@pytest.mark.parametrize(("client", "codes"), [("a", [503, None, None]), (KEYLESS, [200, 408, None])])
async def test_stalled_bodies_fill_only_their_share_and_keyless_ones_make_room(limits, client, codes):
    load = Load(*limits)
    stalled = [asyncio.create_task(post(load, client, b"x" * 10, stalls=True)) for _ in range(2)]
    await asyncio.sleep(0)
    assert load.bytes.total == 20
    code = await post(load, client, b"x")
    await asyncio.wait(stalled, timeout=0.05)
    assert [code, *(task.result() if task.done() else None for task in stalled)] == codes
    for task in stalled:
        task.cancel()
    await asyncio.wait(stalled)
    assert (load.requests.total, load.bytes.total, load.unfinished) == (0, 0, {})


async def test_made_up_keys_hold_up_no_key_that_has_worked(monkeypatch):
    monkeypatch.setattr(key_checks, "MAX_WAITING", 3)
    asked, answer = [], asyncio.Event()

    async def identify(key):
        asked.append(key)
        return key if key == "good" else await answer.wait() and None

    checks = key_checks.KeyChecks(SimpleNamespace(identify=identify, configured=lambda _: None))
    assert await asyncio.gather(*(checks.identify("good") for _ in range(10))) == ["good"] * 10
    made_up = [asyncio.create_task(checks.identify(f"bad{n}")) for n in range(4)]
    with pytest.raises(HttpError, match="503"):
        await made_up.pop()
    assert (await checks.identify("good"), asked) == ("good", ["good", "bad0", "good"])
    answer.set()
    assert await asyncio.gather(*made_up) == [None] * 3


async def test_stalled_headers_are_closed_and_a_slow_answer_is_not(monkeypatch):
    monkeypatch.setattr(connections, "HEADER_TIMEOUT", 0.2)

    async def never_answer(scope, receive, send):
        await receive()
        await receive()

    server = uvicorn.Server(uvicorn.Config(never_answer, http="httptools", lifespan="off", log_config=None))
    server.capture_signals = nullcontext
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        async with in_background(connections.close_stalled(server.server_state.connections)):
            streams = [await asyncio.open_connection(*listener.getsockname()) for _ in range(3)]
            streams[0][1].write(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")
            streams[1][1].write(b"GET / HTTP/1.1\r\nHost: te")
            assert await asyncio.wait_for(streams[1][0].read(), 30) == b""
            assert [reader.at_eof() for reader, _ in streams] == [False, True, False]
        for _, writer in streams:
            writer.close()
        server.should_exit = True
        await serving
