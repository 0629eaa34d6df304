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

STOP_TIMEOUT = 20

Command = Sequence[str | Path]
Sleep = Callable[[float], None]  # sleeps, or raises to give the wait up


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
        self._watchdog = subprocess.Popen(
            python_module("tidings.local.tree", str(int(stop_signal))),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=locks,
            start_new_session=True,
        )
        # The child gives the watchdog its own pid, so that no moment exists at which we could die and leave it.
        wrapped = ["/bin/sh", "-c", 'echo $$ >&0 && exec "$@" </dev/null', "sh", *command]
        self.popen = subprocess.Popen(wrapped, stdin=self._watchdog.stdin, start_new_session=True, **options)
        self.root = psutil.Process(self.popen.pid)

    @property
    def running(self) -> bool:
        return self.popen.poll() is None

    @property
    def exit_description(self) -> str:
        code = self.popen.wait()
        return f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"

    def wait(self, sleep: Sleep = time.sleep) -> int:
        try:
            while self.running:
                sleep(0.05)
            return self.popen.returncode
        finally:
            self.stop(timeout=0)

    def stop(self, timeout: float = STOP_TIMEOUT) -> None:
        tree.end(self.root, self._stop_signal, timeout)
        self.popen.wait()
        with self._watchdog:
            self._watchdog.kill()
