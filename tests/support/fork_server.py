"""Runs `python -m MODULE` in a fork of a process that has imported Tidings, which saves a second each time.

`fork_client.py` asks for a fork, and stands in for it until it ends. The fork has the client's arguments,
environment, directory and standard streams. It shares the server's hash seed and what preloading.py
prepares, so tests/local and tests/system/test_upgrade.py start real commands.
"""

import atexit
import gc
import marshal
import os
import runpy
import select
import signal
import socket
import sys
from contextlib import suppress

from tests.support.preloading import preload


def serve(listener):
    """Returns a command in each fork. The server reports a fork's exit code, and kills it if its client ends.

    When its standard input closes, or on a signal, the server kills every fork and exits.
    """
    ended, on_signal = os.pipe()
    os.set_blocking(on_signal, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.set_wakeup_fd(on_signal)
    clients, abandoned = {}, set()
    try:
        while True:
            waited_for = [client for pid, client in clients.items() if pid not in abandoned]
            readable = select.select([listener, sys.stdin, ended, *waited_for], [], [])[0]
            if sys.stdin in readable:
                sys.exit()
            for pid, client in clients.items():
                if client in readable:
                    abandoned.add(pid)
                    os.kill(pid, signal.SIGKILL)
            if ended in readable:
                os.read(ended, 1024)
                abandoned -= report_exits(clients)
            if listener in readable and (request := accept(listener)):
                client, streams, command = request
                if not (pid := os.fork()):
                    break
                clients[pid] = client
                for stream in streams:
                    os.close(stream)
    except SystemExit, KeyboardInterrupt:
        for pid in clients:
            os.kill(pid, signal.SIGKILL)
        os._exit(0)
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    client.sendall(b"%d\n" % os.getpid())
    for descriptor in (ended, on_signal, *(each.detach() for each in (listener, client, *clients.values()))):
        os.close(descriptor)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    return command


def accept(listener):
    """The client, its standard streams and its command; or None if it was killed before it had asked."""
    client, _ = listener.accept()
    streams = []
    try:
        streams = socket.recv_fds(client, 1, 3)[1]
        with client.makefile("rb") as reader:
            return client, streams, marshal.load(reader)
    except EOFError, OSError:
        for descriptor in (client.detach(), *streams):
            os.close(descriptor)
        return None


def report_exits(clients):
    """Returns the pids of the forks that have ended."""
    pids = set()
    while clients and (status := os.waitpid(-1, os.WNOHANG))[0]:
        pids.add(status[0])
        with clients.pop(status[0]) as client, suppress(OSError):
            client.sendall(b"%d\n" % os.waitstatus_to_exitcode(status[1]))
    return pids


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
    preload()
    gc.freeze()
    gc.enable()
    run(*serve(socket.socket(fileno=int(sys.argv[1]))))
