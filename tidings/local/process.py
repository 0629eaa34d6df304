"""A child process that cannot outlive this one."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil

from tidings.local import tree

Command = Sequence[str | Path]
Pause = Callable[[float], None]  # sleeps, or raises to give the wait up


def python_module(name: str, *arguments: str | Path) -> Command:
    # -P: a `shared` or `worker` in the current directory must not shadow ours.
    return [sys.executable, "-P", "-m", name, *arguments]


class Process:
    """Runs in its own session, so Ctrl-C reaches only the parent, which stops its children in order."""

    def __init__(
        self,
        command: Command,
        *,
        stop_signal: int = signal.SIGTERM,
        locks: Sequence[int] = (),
        **options: Any,
    ) -> None:
        """`locks` are descriptors to keep open until the child has been stopped; `options` go to Popen."""
        self._stop_signal = stop_signal
        self.popen = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)
        self._root = psutil.Process(self.popen.pid)
        self._guardian = subprocess.Popen(
            python_module("tidings.local.guardian", str(self.popen.pid), str(int(stop_signal))),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=locks,
            start_new_session=True,
        )

    @property
    def running(self) -> bool:
        return self.popen.poll() is None

    @property
    def ending(self) -> str:
        code = self.popen.wait()
        return f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"

    def send_signal(self, number: int) -> None:
        tree.send_to_all(self._root, number)

    def wait(self, pause: Pause = time.sleep) -> int:
        try:
            while self.running:
                pause(0.05)
            return self.popen.returncode
        finally:
            self.stop(patience=0)

    def stop(self, patience: float = 20) -> None:
        tree.end(self._root, self._stop_signal, patience)
        self.popen.wait()
        with self._guardian:
            self._guardian.kill()
