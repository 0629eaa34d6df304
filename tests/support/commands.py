"""Starts Tidings' commands: as forks within a pytest run (see fork_server.py), and otherwise for real."""

import os
import shlex
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
#: The variable that names the fork server's directory. xdist's workers inherit it.
FORK_SERVER = "TESTS_FORK_SERVER"
_FORKABLE = ("tidings", "alembic")


@contextmanager
def fork_server(directory):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(directory / "socket"))
        listener.listen(128)
        server = subprocess.Popen(
            [sys.executable, "-m", "tests.support.fork_server", str(listener.fileno())],
            cwd=ROOT,
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
        )
    os.environ[FORK_SERVER] = str(directory)
    (script := directory / "tidings").write_text(f'#!/bin/sh\nexec {shlex.join(command())} "$@"\n')
    script.chmod(0o700)
    with server:
        yield
        server.terminate()


def search_path():
    """A PATH on which a shell finds `tidings`."""
    return os.pathsep.join([os.environ[FORK_SERVER], str(Path(sys.executable).parent), os.environ["PATH"]])


def command(*arguments, module="tidings", python=sys.executable, pid_descriptor="-"):
    """For `subprocess.run`. To signal the process, use `Command`."""
    if not _is_forked(module, python):
        return [python, "-m", module, *arguments]
    client = [python, "-I", "-S", str(Path(__file__).with_name("fork_client.py"))]
    return [*client, f"{os.environ[FORK_SERVER]}/socket", str(pid_descriptor), module, *arguments]


def _is_forked(module, python):
    return FORK_SERVER in os.environ and module in _FORKABLE and python == sys.executable


class Command(subprocess.Popen):
    """`command_pid` and every signal reach the command itself, and not the client that stands in for it."""

    def __init__(self, *arguments, module="tidings", python=sys.executable, **options):
        reader, writer = os.pipe()
        forked = _is_forked(module, python)
        with os.fdopen(reader, "rb", buffering=0) as pids:
            with os.fdopen(writer, "wb"):
                words = command(*arguments, module=module, python=python, pid_descriptor=writer)
                super().__init__(words, pass_fds=[writer] if forked else [], **options)
            self.command_pid = int(pids.read(20)) if forked else self.pid

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.command_pid, number)
