"""The real `tidings dev`, driven as from a terminal."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from standardwebhooks import Webhook

from tests.local.support import (
    clean_environment,
    free_port,
    listening_addresses,
    processes_in,
)
from tests.support.commands import command
from tests.support.manual import runs
from tests.support.waiting import eventually
from tidings.local.environment import environment
from tidings.local.mailpit import Mailpit
from tidings.local.ports import LOOPBACK
from tidings.local.postgres import Postgres
from tidings.local.rabbitmq import RabbitMQ


def words_of(line):
    """The tests already run in the environment that `uv run` would enter."""
    return ["env", *shlex.split(line.replace("uv run ", ""), comments=True)]


class Terminal:
    def __init__(self, place):
        self.place = place
        self._log = place / "dev.log"
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._options = {"cwd": place, "env": clean_environment(TIDINGS_HOME=place / "home", PATH=path)}

    @property
    def screen(self):
        return self._log.read_text(encoding="utf-8")

    @property
    def curl_lines(self):
        return re.findall(r"^ *(curl .*)$", self.screen, re.MULTILINE)

    @contextmanager
    def dev(self, line, until="See what became of it"):
        with self._log.open("w") as log:
            process = subprocess.Popen(
                words_of(line),
                stdout=log,
                stderr=log,
                process_group=0,
                preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
                **self._options,
            )
        try:
            eventually(lambda: until in self.screen or process.poll() is not None, timeout=90)
            assert process.poll() is None, self.screen
            yield process
        finally:
            process.terminate()
            process.wait()

    def paste(self, line):
        return json.loads(subprocess.run(line, shell=True, capture_output=True, **self._options).stdout)

    def enter(self, line):
        return subprocess.check_output(words_of(line), encoding="utf-8", **self._options)

    def tidings(self, *arguments):
        return subprocess.run(command(*arguments), capture_output=True, encoding="utf-8", **self._options)


@pytest.fixture
def terminal(place):
    for server in (Postgres, RabbitMQ, Mailpit):
        server(place / "install").install()
    return Terminal(place)


def inbox(terminal):
    address = re.search(r"Inbox +(\S+)", terminal.screen)[1]
    messages = httpx.get(f"{address}/api/v1/messages", trust_env=False).json()["messages"]
    return [message["Snippet"] for message in messages]


@runs(
    readme="README sh",
    example="README json",
    first="getting-started#getting-started sh",
    commands="getting-started#commands sh",
    with_settings="getting-started#settings sh",
)
def test_life_cycle(terminal, receiver, readme, example, first, commands, with_settings):
    start, test = readme.splitlines()
    assert (words_of(start), words_of(test)) == (words_of(first), ["env", "pytest"])
    (terminal.place / ".env").write_text("TIDINGS_DATABASE_URL=postgresql://127.0.0.1:1/foreign\n")
    with terminal.dev(start) as dev:
        post, get = terminal.curl_lines
        assert json.loads(shlex.split(post)[-2]) == json.loads(example) | {"isImmediate": False}
        assert terminal.paste(post)["status"] == "queued"
        eventually(lambda: terminal.paste(get)["status"] == "sent")
        assert [attempt["outcome"] for attempt in terminal.paste(get)["attempts"]] == ["sent"]
        assert inbox(terminal) == ["Ваш заказ обработан"]
        link = re.search(r"Console +(\S+)", terminal.screen)[1]
        assert re.search(r"Bearer (\w+)", post)[1] not in link
        with httpx.Client(follow_redirects=True, trust_env=False) as browser:
            assert "<h1>Overview</h1>" in browser.get(link).text
            demo = re.search(r"Bell +(\S+)", terminal.screen)[1]
            assert (
                "<tidings-inbox>" in browser.get(demo).text and browser.post(f"{demo}token").json()["token"]
            )
        assert listening_addresses(processes_in(terminal.place)) <= {LOOPBACK, "::1"}

        assert [terminal.enter(line).split()[0] for line in commands.splitlines()] == ["hello", "hello"]
        eventually(lambda: len(inbox(terminal)) == 2)

        url = f"{receiver.url}/hook"
        sent = terminal.tidings("send", "--to", url, "--id", "order 7/ü?", "--immediate", "Привет")
        assert (sent.returncode, sent.stdout) == (0, "order 7/ü? sent\n")
        secret = terminal.tidings("webhook-secret", url).stdout.strip()
        [call] = receiver.calls
        assert Webhook(secret).verify(call.body, call.headers)["message"] == "Привет"
        assert re.search(r"webhook:\S+ +sent +\d+ ms", terminal.tidings("status", "order 7/ü?").stdout)
        assert terminal.tidings("status", "unknown").returncode == 4
        assert terminal.tidings("send", "--to", "email:nobody", "Hello").returncode == 2

        second = terminal.tidings("dev")
        assert second.returncode == 1
        assert f"already running on {terminal.place.resolve()}/home/dev as process {dev.pid}" in second.stderr

        os.killpg(dev.pid, signal.SIGINT)
        assert dev.wait() == 0
        assert processes_in(terminal.place) == []
    assert "no `tidings dev` is running" in terminal.tidings("status", "notif-123").stderr

    (terminal.place / ".env").write_text("TIDINGS_LANES=bulk\n")
    port = free_port()
    with terminal.dev(f"{with_settings} --port={port}") as dev:
        assert "bulk.retry-3" in terminal.screen
        assert terminal.curl_lines[0] == re.sub(r":\d+/", f":{port}/", post)
        assert terminal.paste(terminal.curl_lines[0])["status"] == "sent"
        assert inbox(terminal) == ["Ваш заказ обработан"] * 2

        (worker,) = [process for process in processes_in(terminal.place) if "worker" in process.cmdline()]
        worker.kill()
        assert dev.wait() == 1
        assert "the worker was ended by signal 9" in terminal.screen
        assert processes_in(terminal.place) == []


@pytest.mark.parametrize(("number", "once"), [(signal.SIGTERM, "epmd"), (signal.SIGHUP, "beam.smp")])
def test_a_signal_during_start_up_leaves_no_process(terminal, number, once):
    with terminal.dev(f"tidings dev --port={free_port()}", until="Starting") as dev:
        eventually(
            lambda: once in [process.info["name"] for process in processes_in(terminal.place)], interval=0.003
        )
        dev.send_signal(number)
        assert dev.wait() == 0
        assert processes_in(terminal.place) == []


@pytest.mark.parametrize(
    ("dot_env", "public_url"),
    [
        ("", "http://127.0.0.1:8000"),
        ("TIDINGS_PUBLIC_URL=https://tidings.example.com", "https://tidings.example.com"),
        ("TIDINGS_TWILIO_ACCOUNT_SID=AC1", None),
    ],
)
def test_the_public_url_is_its_own_unless_that_would_be_wrong(tmp_path, monkeypatch, dot_env, public_url):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text(dot_env)
    settings = environment(
        tmp_path, database_url="", amqp_url="", smtp_url="", gateway_url="http://127.0.0.1:8000"
    )
    assert settings.get("TIDINGS_PUBLIC_URL") == public_url


def test_a_port_in_use_is_refused(terminal):
    with socket.create_server((LOOPBACK, 0)) as other:
        port = other.getsockname()[1]
        result = terminal.tidings("dev", f"--port={port}")
    assert result.returncode == 1
    assert f"port {port} is in use" in result.stderr
