"""What the local servers share: a directory, ports, a password, a log and a life cycle."""

import secrets
import signal
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

from shared.model.errors import SetupError
from tidings.local import programs
from tidings.local.files import json_file, make_directory
from tidings.local.ports import Port
from tidings.local.process import STOP_TIMEOUT, Command, Process, Sleep
from tidings.locks import try_lock

START_TIMEOUT = 90
SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"


class Server(ABC):
    title: ClassVar[str]
    package: ClassVar[str]
    stop_signal: ClassVar[int] = signal.SIGTERM

    def __init__(self, directory: Path, version: str) -> None:
        self.directory = directory.resolve()
        self.version = version
        self.prefix = programs.prefix_of(self.package, version)
        self.log = self.directory / "server.log"
        self.process: Process | None = None
        self._ports: list[Port] = []
        self._closed = False
        self._lock = threading.Lock()
        self._log_offset = 0
        make_directory(self.directory)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def install(self, sleep: Sleep = time.sleep) -> None:
        programs.install(self.package, self.version, sleep)

    def start(self) -> None:
        """Returns when the server answers. After a stop or a kill, it has the same ports and data."""
        if self.process and self.process.running:
            return
        self.install()
        self.log.touch(mode=0o600)
        self._log_offset = self.log.stat().st_size
        try:
            process = self._spawn(self._prepare())
            deadline = time.monotonic() + START_TIMEOUT
            while not self._answers():
                if not process.running:
                    raise self.failure(f"{process.exit_description} while starting")
                if time.monotonic() > deadline:
                    raise self.failure(f"did not answer within {START_TIMEOUT} s")
                time.sleep(0.05)
        except BaseException:
            self.stop(timeout=1)
            raise

    def stop(self, timeout: float = STOP_TIMEOUT) -> None:
        with self._lock:
            if self.process:
                self.process.stop(timeout)

    def close(self, timeout: float = STOP_TIMEOUT) -> None:
        """Stops for good and frees the ports. A `start` under way in another thread fails."""
        self._closed = True
        self.stop(timeout)
        for port in self._ports:
            port.release()

    def failure(self, what: str) -> SetupError:
        with self.log.open("rb") as log:
            log.seek(self._log_offset)
            tail = "\n".join(log.read().decode(errors="replace").strip().splitlines()[-30:])
        return SetupError(f"{self.title} {what}. The end of {self.log}:\n{tail}")

    @abstractmethod
    def _prepare(self) -> Command:
        """Writes what the server needs, and returns the command that runs it in the foreground."""

    @abstractmethod
    def _answers(self) -> bool: ...

    def _environment(self) -> dict[str, str]:
        # Built from nothing, so that no PG*, RABBITMQ_* or MP_* setting of the user's leaks in.
        return {"PATH": f"{self.prefix / 'bin'}:{SYSTEM_PATH}", "HOME": str(self.directory)}

    def _process_options(self) -> dict[str, Any]:
        return {"env": self._environment(), "cwd": self.directory, "umask": 0o077}

    def _spawn(self, command: Command) -> Process:
        with self._lock, self.log.open("ab") as log, (self.directory / "server.lock").open("w") as lock:
            if self._closed:
                raise SetupError(f"{self.title} has been closed")
            if self.process:
                self.process.stop(timeout=0)
            # The server of a parent that was killed a moment ago may still be stopping.
            if not try_lock(lock, timeout=6):
                raise SetupError(f"another {self.title} is using {self.directory}")
            self.process = Process(
                command,
                locks=[lock.fileno()],
                stop_signal=self.stop_signal,
                stdout=log,
                stderr=subprocess.STDOUT,
                **self._process_options(),
            )
            return self.process

    def _port(self, name: str) -> int:
        """The port that this directory had last time, if it is still free."""
        with json_file(self.directory / "server.json") as values:
            port = Port(values.get(name))
            values[name] = port.number
        self._ports.append(port)
        return port.number

    def _secret(self, name: str) -> str:
        with json_file(self.directory / "server.json") as values:
            return str(values.setdefault(name, secrets.token_hex(16)))
