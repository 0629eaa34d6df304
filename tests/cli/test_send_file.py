"""`tidings send --file` in this process, against a stand-in that misbehaves on demand."""

import io
import json
import tracemalloc
from http.server import BaseHTTPRequestHandler

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from tidings.cli import app
from tidings.client import items, upload
from tidings.client.entries import prepare
from tidings.client.items import UnreadableError, read_items

TO = {"contacts": [{"type": "email", "value": "a@example.com"}]}
VALUES = [{"message": "Привет }\u2028😀", "data": {"n": [1, 2.5]}, **TO}, {"message": "b", **TO}]
LINES = "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in VALUES)


def read(content):
    return read_items(
        io.BufferedReader(io.BytesIO(content.encode() if isinstance(content, str) else content))
    )


def ids(content, **defaults):
    return [json.loads(entry.body)["id"] for entry in prepare(read(content), defaults) if not entry.fault]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        LINES.rstrip(),
        "\r\n \r\n" + LINES.replace("\n", "\r\n\r\n"),
        json.dumps(VALUES),
        json.dumps(VALUES, indent=2, sort_keys=True, ensure_ascii=False),
        "\n".join(json.dumps(value, indent=2) for value in VALUES),
        LINES.replace(', "data"', ',\n"data"'),
        LINES.replace('"message"', '"id": null, "Message"'),
    ],
    ids=["lines", "crlf", "array", "indented", "jq", "wrapped", "spelling"],
)
def test_every_layout_gives_the_same_ids(text, encoding):
    assert ids(text.encode(encoding)) == ids(LINES)
    assert len(set(ids(LINES))) == 2


@given(st.lists(st.sampled_from("abc")), st.sampled_from("abcd"), st.integers(0, 10))
def test_a_fixed_line_is_the_only_new_one(messages, fixed, position):
    def file(line):
        lines = [json.dumps({"message": message, **TO}) for message in messages]
        return "\n".join([*lines[:position], line, *lines[position:]])

    before, after = ids(file('{"message": ')), ids(file(json.dumps({"message": fixed, **TO})))
    assert len(set(before)) == len(messages)
    assert set(before) < set(after)


def test_an_id_depends_on_the_recipient_and_an_earlier_release_gave_the_same():
    def id_of(to):
        [found] = ids(json.dumps({"message": "b", "to": to}))
        return found

    other = {"contacts": [{"type": "email", "value": "b@example.com"}]}
    people = ["1", "2", {"id": 1, **TO}, {"id": 1, **other}, {"id": 2, **TO}, {"id": 1, "data": {"n": 1.5}}]
    assert len(set(map(id_of, people))) == len(people)
    assert id_of({"ID": "1", "contacts": {"type": "email", "value": "A@example.com"}}) == id_of(people[2])
    assert ids(LINES)[1] == "file-a2dd85b177550f7f7ef9defff65aae2e-1"


def test_a_sensitive_item_needs_an_id_of_its_own():
    assert ids(
        "\n".join(json.dumps({**VALUES[1], "sensitive": True, "id": each}) for each in ("", "own"))
    ) == ["own"]


def test_what_is_sent_goes_into_an_id_but_not_when():
    assert ids(LINES, sendAt="2030-01-01T00:00Z", lane="bulk") == ids(LINES)
    assert len({*ids(LINES), *ids(LINES, correlationId="x"), *ids(LINES, subject="x")}) == 6
    assert ids('{"ID": "mine"}', correlationId="x") == ["mine"]


def test_an_option_changes_only_the_ids_of_items_that_it_fills_in():
    text = "\n".join(map(json.dumps, [{**TO, "data": {"n": "Ada"}}, TO]))
    before, after = ids(text, template="w"), ids(text, template="W", data={"n": "there"})
    assert (before[0] == after[0], before[1] == after[1]) == (True, False)


def test_an_id_ignores_spelling_but_not_an_items_own_time_or_the_campaign():
    item = {**TO, "html": "<p>Hi", "sendAt": "2030-01-01T09:00+01:00", "correlationId": "own"}
    respelt = {"contacts": {"type": " Email", "value": "A@Example.com "}, "sendAt": "2030-01-01T09:00+0100"}
    [first] = ids(json.dumps(item))
    assert ids(json.dumps(item | respelt)) == [first]
    [later] = ids(json.dumps(item | {"sendAt": "2030-01-02T09:00Z"}))
    [renamed] = ids(json.dumps(item), correlationId="x")
    assert len({first, later, renamed}) == 3


def test_a_bad_line_spoils_no_other(monkeypatch):
    monkeypatch.setattr(items, "MAX_BODY_BYTES", 100)
    content = b'{"a":\n\n{"a": "\xff"}\n{"a": "' + b"x" * 500 + b'"}\n{"a": 1}\n{"a": "cut'
    assert [(item.position.number, item.fault or item.value) for item in read(content)] == [
        (1, "is not JSON: Expecting value (column 6)"),
        (3, "is not UTF-8 text; save the file as UTF-8"),
        (4, items._TOO_LARGE),
        (5, {"a": 1}),
        (6, "is not JSON: Unterminated string starting at (column 7); is the file cut short?"),
    ]


@pytest.mark.parametrize(
    ("content", "count", "cause"),
    [
        (b'[{"a": 1}, {"a": "b', 1, "cut short.* after item 1"),
        (b'[{"a": 1}', 1, "cut short"),
        (b'{\n"a": 1', 0, "cut short"),
        (b'[{"a": 1},\n{"a": x}]', 1, "item 2, lines 1 to 2: .*not JSON"),
        (b'[{"a": 1}] {"a": 2}', 1, "not JSON"),
        (b'[{"a": 1}, {"a": "\xff"}]', 1, "item 2.*not UTF-8"),
        (b'[{"a": ' + b"9" * 5000 + b"}]", 0, "not JSON"),
        (b"email,message\n", 0, "not JSON or JSON Lines"),
        ('{"a": 1}'.encode("utf-16")[:-1], 0, "cut short"),
    ],
    ids=range(9),
)
def test_a_broken_document_says_where_it_stops(content, count, cause):
    found = []
    with pytest.raises(UnreadableError, match=cause):
        found.extend(read(content))
    assert len(found) == count


def test_an_array_is_not_kept_as_it_is_read():
    content = json.dumps([{"message": "x" * 20_000}] * 500).encode()
    tracemalloc.start()
    try:
        assert sum(1 for _ in read(content)) == 500
        assert tracemalloc.get_traced_memory()[1] < len(content) / 4
    finally:
        tracemalloc.stop()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        array = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.arrays.append([item["message"] for item in array])
        self.server.peers.add(self.client_address)
        reply = self.server.script.pop(0) if self.server.script else [202] * len(array)
        if reply is None:
            self.close_connection = True
            return
        if isinstance(reply, list):
            code, document = 207, {"results": [self.result(code) for code in reply]}
        else:
            code, document = reply, self.result(reply)["error"]
        body = json.dumps(document).encode()
        self.wfile.write(
            b"HTTP/1.1 %d X\r\nRetry-After: 0\r\nContent-Length: %d\r\n\r\n%b" % (code, len(body), body)
        )

    def result(self, code):
        if code in (202, 424):
            return {"id": "n", "code": code, "status": "queued" if code == 202 else "failed"}
        return {"id": "n", "code": code, "error": {"detail": f"cause\x1b {code}"}}


@pytest.fixture
def gateway(serve_as_gateway):
    server = serve_as_gateway(Handler)
    server.arrays, server.script, server.peers = [], [], set()
    return server


@pytest.fixture
def send(tmp_path):
    def run(messages, *options):
        (tmp_path / "f").write_text("".join(json.dumps({"message": text, **TO}) + "\n" for text in messages))
        return CliRunner().invoke(app, ["send", "--file", "f", *options], catch_exceptions=False)

    return run


def test_only_what_must_wait_is_posted_again(gateway, send):
    gateway.script = [429, None, 503, [202, 429, 422, 503], [503, 202]]
    result = send("abcd")
    assert ["".join(array) for array in gateway.arrays] == ["abcd"] * 4 + ["bd", "b"]
    assert (result.exit_code, result.stdout) == (2, "3 accepted, 0 already known, 1 refused\n")
    assert "line 3: cause\\u001b 422\n" in result.stderr


def test_an_array_that_is_too_large_is_halved(gateway, send):
    gateway.script = [413, 413]
    result = send("abc", "--json")
    *results, last = map(json.loads, result.stdout.splitlines())
    assert [(each["line"], each["code"]) for each in results] == [(1, 413), (2, 202), (3, 202)]
    assert (last["summary"]["accepted"], last["summary"]["refused"]) == (2, 1)


def test_arrays_are_bounded_and_share_connections(gateway, send):
    assert send(["a"] * 2600 + ["b" * 90_000] * 30).exit_code == 0
    assert sum(map(len, gateway.arrays)) == 2630
    assert max(len("".join(array)) for array in gateway.arrays) <= upload.ARRAY_BYTES
    assert len(gateway.peers) <= upload.IN_FLIGHT < len(gateway.arrays)


@pytest.mark.parametrize(
    ("script", "exit_code", "says"),
    [
        ([401], 1, "HTTP 401"),
        ([429, 503], 1, "HTTP 503"),
        ([[424]], 3, "line 1: n failed"),
        ([[409]], 2, "1 refused"),
    ],
)
def test_the_exit_code(gateway, send, monkeypatch, script, exit_code, says):
    monkeypatch.setattr(upload, "STALL_TIMEOUT", 0.05)
    gateway.script = script
    result = send("a")
    assert (result.exit_code, gateway.script) == (exit_code, [])
    assert says in result.output


@pytest.mark.parametrize(
    ("messages", "options", "says"),
    [
        ("", [], "no notifications"),
        ("a", ["--send-at", "2030-01-01T09:00"], "no UTC offset"),
        ("a", ["--to", "a@example.com"], "cannot be given with"),
        ("a", ["--data", "[]"], "JSON object"),
        ("a", ["--attach", "absent"], "No such file"),
        ("a", ["--file", "absent"], "No such file"),
    ],
)
def test_a_wrong_command_posts_nothing(gateway, send, messages, options, says):
    result = send(messages, *options)
    assert (result.exit_code, gateway.arrays) == (2, [])
    assert says in result.stderr


def test_ids_stay_the_same_in_later_versions_so_that_a_half_sent_file_can_be_finished():
    assert ids(json.dumps({"message": "Hi", **TO})) == ["file-163e0147258ce2e9d2710449e8eacbbc-1"]
