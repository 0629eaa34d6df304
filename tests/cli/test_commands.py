"""What the commands send and print, for replies that a healthy gateway gives only rarely.

tests/local/test_dev.py runs them against the real one.
"""

import json
import re
import shlex
import signal
import subprocess
import sys
from http.server import BaseHTTPRequestHandler

import pytest
import typer

from tests.support.commands import Command, command
from tests.support.waiting import eventually
from tidings.cli import app


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers["Authorization"], json.loads(body or "null")))
        if self.server.reply:
            code, document = self.server.reply
            self.send_response(code)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

    def do_POST(self):
        self.do_GET()


@pytest.fixture
def gateway(serve_as_gateway):
    server = serve_as_gateway(Handler)
    server.requests, server.reply = [], (202, {"id": "n-1", "status": "queued"})
    return server


def tidings(*arguments, stdin=b""):
    result = subprocess.run(command(*arguments), input=stdin, capture_output=True)
    return result.returncode, result.stdout.decode(), result.stderr.decode()


def test_send_passes_on_every_option_and_standard_input(gateway):
    options = "--to a@example.com --to sms:+123 --subject Hi --id n-1 --immediate --strategy ALL --json -"
    code, out, _ = tidings("send", *options.split(), stdin="\ufeffВаш заказ\nготов\n".encode())
    assert (code, json.loads(out)) == (0, {"id": "n-1", "status": "queued"})
    notification = {
        "id": "n-1",
        "contacts": [{"type": "email", "value": "a@example.com"}, {"type": "sms", "value": "+123"}],
        "message": "Ваш заказ\nготов",
        "subject": "Hi",
        "isImmediate": True,
        "strategy": "send_to_all_available",
    }
    assert gateway.requests == [("/notifications", "Bearer key", notification)]


def test_send_names_a_recipient_and_leaves_the_strategy_to_its_category(gateway):
    options = "--recipient user-42 --category offers --channel sms --channel email --id n-1 Hi"
    assert tidings("send", *options.split())[0] == 0
    fields = {"to": "user-42", "category": "offers", "channels": ["sms", "email"]}
    assert gateway.requests[0][2] == {"id": "n-1", "message": "Hi", **fields}


def test_an_interrupted_broadcast_goes_on_and_says_how_to_stop_it(gateway):
    gateway.reply = 200, {"id": "b 1", "state": "running", "total": 9, "counts": {"queued": 9, "retrying": 0}}
    with Command("broadcast", "--topic", "news", "--id", "b 1", "Hi", stderr=subprocess.PIPE) as running:
        eventually(lambda: len(gateway.requests) > 1)
        running.send_signal(signal.SIGINT)
        advice = running.communicate()[1].decode()
    assert running.returncode == 1
    assert {path for path, _, _ in gateway.requests} == {"/broadcasts", "/broadcasts/b%201"}
    assert "tidings broadcasts cancel 'b 1'" in advice
    assert tidings(*shlex.split(re.search("broadcasts pause .*", advice)[0]))[0] == 0
    assert gateway.requests[-1][0] == "/broadcasts/b%201/pause"


@pytest.mark.parametrize("verb", ["send", "broadcast"])
def test_an_empty_option_is_refused(gateway, verb):
    options = "send-at expires-at id correlation-id template data lane strategy category url"
    for option in options.split():
        with pytest.raises(typer.BadParameter, match="it is empty") as refused:
            app([verb, "--to", "a@example.com", f"--{option}", "", "Hi"], standalone_mode=False)
        assert f"--{option}" in refused.value.format_message()
    assert gateway.requests == []


@pytest.mark.parametrize(
    ("options", "state", "counts", "exit_code"),
    [
        ([], "finished", {"sent": 1, "failed": 1}, 3),
        ([], "finished", {"sent": 1, "suppressed": 1}, 0),
        (["--no-wait"], "running", {"queued": 2}, 0),
    ],
)
def test_a_broadcasts_exit_code(gateway, options, state, counts, exit_code):
    counts = {"queued": 0, "retrying": 0} | counts
    gateway.reply = 202, {"id": "b", "state": state, "total": 2, "counts": counts}
    code, out, error = tidings("broadcast", "--topic", "news", "--id", "b", *options, "Hi")
    assert (code, out.startswith(f"b {state}: 2 people"), len(gateway.requests)) == (exit_code, True, 1)
    assert ("tidings broadcasts show b" in error) == (state == "running")


def test_send_passes_on_a_template_its_times_and_files(gateway, tmp_path):
    (tmp_path / "a.txt").write_text("abc")
    options = (
        '--to a@example.com --id n-1 --template welcome --data {"n":1} --locale de --attach a.txt '
        "--correlation-id c --lane bulk --send-at 2030-01-01T00:00Z --expires-at 2031-01-01T00:00Z"
    )
    assert tidings("send", *options.split())[0] == 0
    assert gateway.requests[0][2] == {
        "id": "n-1",
        "contacts": [{"type": "email", "value": "a@example.com"}],
        "template": "welcome",
        "data": {"n": 1},
        "locale": "de",
        "attachments": [{"filename": "a.txt", "content": "YWJj"}],
        "correlationId": "c",
        "lane": "bulk",
        "sendAt": "2030-01-01T00:00Z",
        "expiresAt": "2031-01-01T00:00Z",
    }


@pytest.mark.parametrize(
    ("stdin", "cause"),
    [(b"\xff", "not UTF-8"), (b"a" * 100_001, "longer than 100,000")],
    ids=["binary", "long"],
)
def test_unusable_standard_input_is_refused(gateway, stdin, cause):
    code, _, error = tidings("send", "--to", "a@example.com", "-", stdin=stdin)
    assert (code, gateway.requests) == (2, [])
    assert cause in error


@pytest.mark.parametrize(
    ("reply", "exit_code", "says"),
    [
        ((424, {"id": "n-1", "status": "failed"}), 3, "n-1 failed"),
        ((409, {"status": 409, "detail": "other content"}), 2, "other content"),
        ((503, {"status": 503, "detail": "cannot store it"}), 1, "cannot store it"),
        ((307, {}), 1, "HTTP 307"),
        ((200, "<html>"), 1, "not as a Tidings gateway does"),
    ],
)
def test_the_exit_code_follows_the_reply(gateway, reply, exit_code, says):
    gateway.reply = reply
    code, out, error = tidings("send", "--to", "a@example.com", "Hello")
    assert (code, len(gateway.requests)) == (exit_code, 1)
    assert says in out + error


def test_a_lost_answer_names_the_id_that_makes_a_repeat_safe(gateway):
    gateway.reply = None
    code, _, error = tidings("send", "--to", "a@example.com", "Hello")
    assert code == 1
    assert f"--id {gateway.requests[0][2]['id']} is safe" in error


def test_status_shows_a_providers_words_as_text(gateway):
    contact = {"type": "email", "value": "a@example.com"}
    attempt = {"at": "2030-01-02T03:04:05Z", "contact": contact, "outcome": "permanent", "durationMs": 12}
    attempts = [attempt | {"detail": "550 [red]no[/red]\x1b[2J\nforged"}]
    contacts = [contact | {"status": "failed"}]
    summary = {"id": "n-1", "status": "failed", "deadReason": "permanent", "nextTryAt": None}
    gateway.reply = 200, summary | {"contacts": contacts, "attempts": attempts}
    event = {"at": "2030-01-02T03:04:06Z", "type": "dead", "detail": {"reason": "permanent", "by": None}}
    gateway.reply[1]["events"] = [event]
    code, out, _ = tidings("status", "n-1")
    assert code == 3
    assert out.splitlines() == [
        "n-1 failed",
        "In dlq as: permanent",
        "",
        "Contacts",
        "  email:a@example.com  failed",
        "",
        "Attempts",
        r"  2030-01-02T03:04:05Z  email:a@example.com  permanent  12 ms  550 [red]no[/red]\u001b[2J\nforged",
        "",
        "Events",
        "  2030-01-02T03:04:06Z  dead  reason=permanent",
    ]


def test_webhook_secret_needs_only_the_secret_key_and_a_url(monkeypatch):
    monkeypatch.setenv("TIDINGS_SECRET_KEY", "root")
    assert tidings("webhook-secret", "https://example.com/hook")[1].startswith("whsec_")
    assert tidings("webhook-secret", "example")[0] == 2


def test_help_imports_nothing_heavy():
    timed = [sys.executable, "-X", "importtime", "-m", "tidings", "--help"]
    result = subprocess.run(timed, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"aio_pika", "aiohttp", "fastapi", "pydantic", "rattler", "rich", "sqlalchemy"}
