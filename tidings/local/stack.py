"""`tidings dev`: starts everything, watches it, and stops it in the reverse order."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from gateway.console.tokens import sign_in_link
from shared.model.errors import SetupError
from shared.settings import SigningSettings
from tidings.discovery import RunningDev, registered
from tidings.local.demo import serve_demo
from tidings.local.environment import environment
from tidings.local.files import make_directory
from tidings.local.mailpit import Mailpit
from tidings.local.output import banner, readable, say
from tidings.local.ports import LOOPBACK, Port, answers_ok
from tidings.local.postgres import Postgres
from tidings.local.process import STOP_TIMEOUT, Process, python_module
from tidings.local.rabbitmq import RabbitMQ
from tidings.local.server import START_TIMEOUT, Server
from tidings.locks import try_lock
from tidings.places import home_directory

DEFAULT_PORT = 8000


class _Interrupted(BaseException):
    pass


def run(data: Path, port: int | None) -> None:
    try:
        with suppress(_Interrupted), ExitStack() as cleanup:
            _Stack(data, cleanup).run(port)
    except OSError as error:
        raise SetupError(str(error)) from None
    say("Stopped.")


class Service(Process):
    """A `tidings` command run as a child, whose log is printed."""

    def __init__(self, name: str, *options: str, environment: dict[str, str]) -> None:
        self.name = name
        super().__init__(
            python_module("tidings", name, *options),
            env=environment | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        self._printer = threading.Thread(target=self._print, args=[self.popen.stdout])
        self._printer.start()

    def stop(self, timeout: float = STOP_TIMEOUT) -> None:
        super().stop(timeout)
        self._printer.join()

    def _print(self, lines: Iterable[str]) -> None:
        for line in lines:
            say(readable(self.name, line.rstrip()))


class _Stack:
    def __init__(self, data: Path, cleanup: ExitStack) -> None:
        self._data = data
        self._cleanup = cleanup
        self._servers: list[Server] = []
        self._services: list[Service] = []
        self._interrupted = False

    def run(self, wanted_port: int | None) -> None:
        self._catch_signals()
        self._lock_data()
        gateway_port, worker_port = Port(wanted_port or DEFAULT_PORT), Port()
        if wanted_port and gateway_port.number != wanted_port:
            raise SetupError(f"port {wanted_port} is in use, or closed to this user; choose another --port")

        postgres = Postgres(self._data / "postgres")
        rabbitmq = RabbitMQ(self._data / "rabbitmq")
        mailpit = Mailpit(self._data / "mailpit")
        url = f"http://{LOOPBACK}:{gateway_port.number}"
        settings = environment(self._data, postgres.url, rabbitmq.url, mailpit.url, gateway_url=url)
        self._start_servers([postgres, rabbitmq, mailpit])
        self._migrate(settings)
        self._start_services(settings, {"worker": worker_port, "gateway": gateway_port})

        ours = {name: value for name, value in settings.items() if name.upper().startswith("TIDINGS_")}
        dev = RunningDev(url, settings["TIDINGS_API_KEY"], settings["TIDINGS_SECRET_KEY"], ours)
        self._cleanup.enter_context(registered(dev))
        inbox = mailpit.inbox_url
        if settings["TIDINGS_SMTP_URL"] != mailpit.url:
            inbox += " (unused: email goes to your TIDINGS_SMTP_URL)"
        secret_keys = SigningSettings(secret_key=dev.secret_key).keys
        demo = self._cleanup.enter_context(serve_demo(url, dev.api_key))
        say(banner(dev, sign_in_link(url, secret_keys, dev.api_key), inbox, demo, self._data))
        while True:
            self._sleep(0.2)

    def _catch_signals(self) -> None:
        # The handler only takes note: an exception could strike between starting a child and recording it.
        def note(*_: object) -> None:
            self._interrupted = True

        signal.signal(signal.SIGINT, note)
        signal.signal(signal.SIGTERM, note)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
            signal.signal(signal.SIGHUP, note)

    def _lock_data(self) -> None:
        make_directory(home_directory())
        make_directory(self._data)
        lock = self._cleanup.enter_context((self._data / "dev.lock").open("a+"))
        lock.seek(0)
        if not try_lock(lock):
            raise SetupError(
                f"`tidings dev` is already running on {self._data} as process {lock.read()}; "
                "stop it, or give this one another --data-dir"
            )
        lock.truncate()
        lock.write(str(os.getpid()))
        lock.flush()

    def _start_servers(self, servers: list[Server]) -> None:
        for server in servers:
            server.install(self._sleep)
        say(f"Starting {', '.join(server.title for server in servers)}")
        threads = self._cleanup.enter_context(ThreadPoolExecutor(len(servers)))
        for server in servers:
            self._cleanup.callback(self._close, server)
        starting = {threads.submit(server.start): server for server in servers}
        while starting:
            self._sleep(0.05)
            for start in [start for start in starting if start.done()]:
                start.result()
                self._servers.append(starting.pop(start))

    def _close(self, server: Server) -> None:
        # A RabbitMQ that is still starting would finish booting first.
        server.close(STOP_TIMEOUT if server in self._servers else 1)

    def _migrate(self, settings: dict[str, str]) -> None:
        # No worker runs yet, so this is the moment to apply a changed setting such as the retry delays.
        migration = Service("migrate", "--rebuild", environment=settings)
        self._cleanup.callback(migration.stop)
        if migration.wait(self._sleep) != 0:
            raise SetupError(f"`tidings migrate` {migration.exit_description}; the cause is above")

    def _start_services(self, settings: dict[str, str], ports: dict[str, Port]) -> None:
        for name, port in ports.items():
            service = Service(name, f"--host={LOOPBACK}", f"--port={port.number}", environment=settings)
            self._cleanup.callback(service.stop)
            self._services.append(service)
        deadline = time.monotonic() + START_TIMEOUT
        for name, port in ports.items():
            while not answers_ok(port.number, "/health/ready"):
                if time.monotonic() > deadline:
                    raise SetupError(f"the {name} was not ready within {START_TIMEOUT} s")
                self._sleep(0.1)

    def _sleep(self, seconds: float) -> None:
        """Sleeps, then raises if we were told to stop or a child has died."""
        time.sleep(seconds)
        if self._interrupted:
            say("\nStopping")
            raise _Interrupted
        for server in self._servers:
            if server.process and not server.process.running:
                raise server.failure(server.process.exit_description)
        for service in self._services:
            if not service.running:
                raise SetupError(f"the {service.name} {service.exit_description}; its log is above")
