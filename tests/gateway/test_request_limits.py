"""Repeated keys, large headers and lists of large notifications, on a real gateway."""

import json
import socket
import uuid
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.http.connections import MAX_HEADER_BYTES, MAX_HEADERS
from shared.features.notifications import report
from shared.features.notifications.report import NotificationQuery
from shared.features.notifications.rows import Submitter
from shared.features.notifications.store import Search
from shared.model.client import Client
from shared.model.errors import InvalidInputError
from shared.model.intake import decode_without_repeats
from tests.support.system import notification

HOOK = {"type": "webhook", "value": "http://127.0.0.1/never-called"}
TEXTS = st.sampled_from(['"a"', '"\\u0061"', '":"', '"\\u003a"', '"\\u003A\\u003a"', '"\\ud800"', '"é"'])


def later(**fields):
    return notification(HOOK, sendAt="2100-01-01T00:00:00Z", **fields)


@given(st.lists(st.tuples(TEXTS, TEXTS), max_size=3), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_a_key_is_refused_exactly_if_it_has_two_values(pairs, encoding):
    body = ('{"data": [{' + ", ".join(f"{key} : {value}" for key, value in pairs) + "}]}").encode(encoding)
    distinct = {tuple(map(json.loads, pair)) for pair in pairs}
    if len(dict(distinct)) == len(distinct):
        assert decode_without_repeats(body) == {"data": [dict(distinct)]}
    else:
        with pytest.raises(InvalidInputError, match="given twice"):
            decode_without_repeats(body)


@pytest.mark.parametrize("padding", [0, 10_000])
def test_a_repeated_key_refuses_only_its_own_notification(system, padding):
    good, bad = later(), later(message="x" * (padding + 1))
    text = json.dumps(bad)[:-1] + ', "message": "Other"}'
    reply = system.api.post("/notifications", content=text)
    assert (reply.status_code, reply.json()["detail"]) == (422, "`message` is given twice in one object")
    results = system.api.post("/notifications", content=f"[{text},{json.dumps(good)}]").json()["results"]
    assert [(each["id"], each["code"]) for each in results] == [(bad["id"], 422), (good["id"], 202)]


@pytest.mark.parametrize("last", ["{]", "9" * 5000, "[" * 5000])
def test_malformed_json_at_the_end_of_an_array_stores_nothing(system, last):
    items = [later() for _ in range(300)]
    assert system.api.post("/notifications", content=f"{json.dumps(items)[:-1]},{last}]").status_code == 400
    assert system.get(items[0]["id"])["status"] == 404


LIVE = b"GET /health/live HTTP/1.1\r\nHost: a\r\n"
CHUNKED = b"POST /console/sign-in HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n"


def headers_of(size):
    return (LIVE + b"a: ").ljust(size - 4, b"x") + b"\r\n\r\n"


@pytest.mark.parametrize(
    ("sent", "is_refused"),
    [
        (headers_of(MAX_HEADER_BYTES), False),
        (headers_of(MAX_HEADER_BYTES + 1), True),
        (LIVE + b"a: b\r\n" * (MAX_HEADERS - 1) + b"\r\n", False),
        (LIVE + b"a: b\r\n" * MAX_HEADERS + b"\r\n", True),
        (LIVE + b"a: b\r\n" * 1000, True),
        (CHUNKED + b"a: " + b"x" * 2 * MAX_HEADER_BYTES, True),
    ],
    ids=["largest", "larger", "most", "more", "unfinished", "trailer"],
)
def test_headers_are_limited_in_size_and_number(system, sent, is_refused):
    with socket.create_connection(("127.0.0.1", urlsplit(system.gateway.url).port), timeout=5) as connection:
        connection.sendall(sent)
        reply = connection.recv(10_000)
    assert (reply.split()[1], b"may have 200 headers" in reply) == (
        b"400" if is_refused else b"200",
        is_refused,
    )


def test_the_limit_on_headers_is_for_each_request(system):
    for _ in range(3):
        reply = system.post(later(message="x" * 99_000), headers={"a": "x" * 60_000})
        assert reply.status_code == 202


@pytest.mark.parametrize(
    ("contact", "code"),
    [("nobody@example.com", 200), ("nobody@", 422), ("nobody", 422), ("http://a.test/…", 422)],
)
def test_a_search_for_a_contact_that_cannot_be_read_says_so(system, contact, code):
    reply = system.api.get("/notifications", params={"contact": contact})
    assert (reply.status_code, "`domain`" in reply.text) == (code, False)


async def test_large_notifications_are_listed_and_exported_in_parts(in_process, monkeypatch):
    runtime, client = (await in_process()).runtime, Client(uuid.uuid4().hex)
    items = [later(subject=str(n), html="x" * (400_000 if n % 3 else 1)) for n in range(12)]
    await runtime.acceptor.accept(list(map(runtime.validate, items)), Submitter(client))
    sizes, bodies = [], runtime.lookup.bodies

    async def measured(found):
        sizes.append(sum(each.size for each in found))
        return await bodies(found)

    async def pages(limit):
        found, cursor = [], None
        while cursor or not found:
            page = await runtime.reporter.page(client.name, NotificationQuery(limit=limit, cursor=cursor))
            found.append([int(each.subject) for each in page.items])
            cursor = page.next_cursor
        return found

    runtime.lookup.bodies = measured
    assert await pages(8) == [[11, 10, 9, 8, 7, 6, 5, 4], [3, 2, 1, 0]]
    details = [each async for part in runtime.reporter.details(Search(client.name, limit=8)) for each in part]
    assert [(each.id, each.html) for each in details] == [(each["id"], each["html"]) for each in items[::-1]]
    assert max(sizes) < 1_500_000
    monkeypatch.setattr(report, "_MAX_PAGE_ADDRESS_LENGTH", 1)
    assert await pages(200) == [[11, 10, 9, 8], [7, 6, 5, 4], [3, 2, 1, 0]]
