"""Runs `python -m MODULE` in a fork of a process that has imported Tidings, which saves a second each time.

`fork_client.py` asks for a fork, and stands in for it until it ends. The fork has the client's arguments,
environment, directory and standard streams. It shares the server's hash seed, imports and OpenAPI
document, so tests/local and tests/system/test_upgrade.py start real commands.
"""

import atexit
import gc
import importlib
import marshal
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
from contextlib import suppress
from unittest import mock

PACKAGES = ("shared", "gateway", "worker", "tidings.commands", "tidings.client")
MODULES = ("tidings.cli", "alembic.config", "sqlalchemy.dialects.postgresql.asyncpg")


def import_everything():
    for package in PACKAGES:
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            importlib.import_module(module.name)
    for name in MODULES:
        importlib.import_module(name)


def build_the_openapi_document_once():
    """It depends only on the code, and takes most of a forked gateway's start-up."""
    from fastapi import applications

    from gateway.app import create_app

    build, built = applications.get_openapi, []

    def get_openapi(**arguments):
        if not built:
            built.append(build(**arguments))
        return built[0]

    applications.get_openapi = get_openapi
    create_app(mock.MagicMock())


def accept(listener):
    """Returns a connection in each new child. The server itself exits when its standard input closes."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if not os.fork():
            listener.close()
            return connection
        connection.close()
    os._exit(0)


def supervise(connection):
    """Returns in the fork. Its parent reports its pid and exit code, and kills it if the client or the run ends."""
    ended, on_signal = os.pipe()
    os.set_blocking(on_signal, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(on_signal)
    if not (pid := os.fork()):
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for descriptor in (ended, on_signal, connection.detach()):
            os.close(descriptor)
        return
    with suppress(OSError):
        connection.sendall(b"%d\n" % pid)
    while not (status := os.waitpid(pid, os.WNOHANG))[0]:
        if select.select([connection, sys.stdin, ended], [], [])[0] != [ended]:
            os.kill(pid, signal.SIGKILL)
        os.read(ended, 1)
    with suppress(OSError):
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(status[1]))
    os._exit(0)


def run(arguments, environment, directory):
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = arguments
    # The same buffering as the real command would have on a pipe or a file.
    sys.stdout.reconfigure(line_buffering=False, write_through=bool(environment.get("PYTHONUNBUFFERED")))
    code = 1

    @atexit.register
    def skip_the_teardown_of_modules():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)

    try:
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
        code = 0
    except SystemExit as ending:
        code = ending.code or 0
        if not isinstance(code, int):
            print(code, file=sys.stderr)
            code = 1


if __name__ == "__main__":
    gc.disable()
    import_everything()
    build_the_openapi_document_once()
    gc.freeze()
    gc.enable()
    connection = accept(socket.socket(fileno=int(sys.argv[1])))
    request, streams, *_ = socket.recv_fds(connection, 1, 3)
    with connection.makefile("rb") as reader:
        request = marshal.load(reader)
    supervise(connection)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    run(*request)
