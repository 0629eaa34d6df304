"""Signals a process with all its descendants. A process group would miss those that call setsid.

As a program, `tree SIGNAL` is a watchdog: it reads a pid, and ends that process when standard input closes, as it does
when our parent is killed. Linux's parent-death signal fires when the starting thread ends, and reaches one process.
"""

import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil


def members(root: psutil.Process) -> list[psutil.Process]:
    try:
        return [root, *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def send_to_all(root: psutil.Process, number: int) -> None:
    if number in (signal.SIGKILL, signal.SIGSTOP):
        send([root], signal.SIGSTOP)  # or it could fork a child after the list is made
    processes = members(root)
    send(processes, number)
    if number == signal.SIGKILL:
        _wait(processes, 10)


def end(root: psutil.Process, stop_signal: int, timeout: float) -> None:
    """Asks the root to stop, even a frozen one, and kills whatever is left when it has or time is up."""
    processes = members(root)
    send(processes, signal.SIGCONT)
    send([root], stop_signal)
    _wait([root], timeout)
    for process in filter(_is_alive, processes):
        send_to_all(process, signal.SIGKILL)


def _is_alive(process: psutil.Process) -> bool:
    try:
        # A zombie's other threads may still hold its sockets.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False


def _wait(processes: list[psutil.Process], timeout: float) -> None:
    # psutil.wait_procs would take the exit status from Popen, and wait in vain for an orphaned zombie.
    deadline = time.monotonic() + timeout
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.01)


if __name__ == "__main__" and (pid := sys.stdin.readline()):
    with suppress(psutil.NoSuchProcess):
        watched = psutil.Process(int(pid))
        sys.stdin.read()
        end(watched, int(sys.argv[1]), timeout=3)
