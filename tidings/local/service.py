"""A `tidings` command run as a child of `tidings dev`, which prints its log."""

import subprocess
import threading
from collections.abc import Iterable

from tidings.local.output import readable, say
from tidings.local.ports import LOOPBACK, first_reply
from tidings.local.process import Process, python_module


class Service:
    def __init__(self, name: str, environment: dict[str, str], port: int | None = None) -> None:
        self.name = name
        self._port = port
        self.process = Process(
            python_module("tidings", name, *([f"--host={LOOPBACK}", f"--port={port}"] if port else [])),
            env=environment | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        self._printer = threading.Thread(target=self._print, args=[self.process.popen.stdout])
        self._printer.start()

    def is_ready(self) -> bool:
        assert self._port
        return first_reply(self._port, b"GET /health/ready HTTP/1.0\r\n\r\n")[9:12] == b"200"

    def stop(self) -> None:
        self.process.stop()
        self._printer.join()

    def _print(self, lines: Iterable[str]) -> None:
        for line in lines:
            say(readable(self.name, line.rstrip()))
