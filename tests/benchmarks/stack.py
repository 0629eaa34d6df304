"""Starts, watches and stops one contestant's processes."""

import asyncio
import os
import shlex
import signal
import sys
from contextlib import asynccontextmanager, suppress
from time import perf_counter

from tests.benchmarks.load import RunError, status_of
from tidings.local.ports import Port
from tidings.local.process import Process, python_module

START_TIMEOUT = 60
STOP_TIMEOUT = 5


class Stack:
    def __init__(self, contestant, settings, logs):
        self.contestant = contestant
        self.logs = logs
        # The caller's own settings, like the checkout's .env, must not reach a contestant.
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith("TIDINGS_")
        }
        self.environment |= {f"TIDINGS_{name}": value for name, value in settings.items()}
        self.environment["PYTHONPATH"] = str(contestant.checkout)
        self.processes = {}
        self.ports = {}

    async def __aenter__(self):
        self._spawn("prepare")
        if await asyncio.to_thread(self.processes["prepare"].wait):
            self.check()
        del self.processes["prepare"]
        return self

    async def __aexit__(self, *_):
        await asyncio.gather(
            *(asyncio.to_thread(each.stop, STOP_TIMEOUT) for each in self.processes.values())
        )

    @property
    def pids(self):
        return {role: process.popen.pid for role, process in self.processes.items()}

    async def start(self, role):
        """Starts the gateway or the worker, and waits until it is ready if it has a port to say so."""
        self._spawn(role)
        deadline = perf_counter() + START_TIMEOUT
        if "{port}" in getattr(self.contestant, role):
            while await status_of(self.ports[role].number, self.contestant.ready_path) != 200:
                self.check()
                if perf_counter() > deadline:
                    raise RunError(f"the {role} was not ready after {START_TIMEOUT} s")
                await asyncio.sleep(0.01)

    def check(self):
        for role, process in self.processes.items():
            if not process.running:
                tail = self._log(role).read_text()[-1000:]
                raise RunError(f"{role} {process.exit_description}:\n{tail}")

    @asynccontextmanager
    async def profiled(self, command):
        """Runs `command`, if any, beside each process, and interrupts it when the block ends."""
        profilers = [
            await asyncio.create_subprocess_exec(
                *shlex.split(command.format(pid=pid, role=role, name=self.contestant.name)), stdout=sys.stderr
            )
            for role, pid in self.pids.items()
            if command
        ]
        try:
            yield
        finally:
            for profiler in profilers:
                with suppress(ProcessLookupError):
                    profiler.send_signal(signal.SIGINT)
                await profiler.wait()

    def _log(self, role):
        return self.logs / f"{self.contestant.name}-{role}.log"

    def _spawn(self, role):
        self.ports[role] = Port()
        arguments = getattr(self.contestant, role).format(port=self.ports[role].number).split()
        command = [self.contestant.python, *python_module(*arguments)[1:]]
        with self._log(role).open("wb") as log:
            self.processes[role] = Process(
                command, env=self.environment, cwd=self.logs, stdout=log, stderr=log
            )
