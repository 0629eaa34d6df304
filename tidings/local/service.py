"""A `tidings` command run as a child of `tidings dev`, which prints its log."""

import subprocess
import threading
from collections.abc import Iterable

from tidings.local.output import readable, say
from tidings.local.process import STOP_TIMEOUT, Process, python_module


class Service(Process):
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
