"""Starts, watches and stops one contestant's processes."""

import asyncio
import os
import resource
import shlex
import signal
import sys
from contextlib import asynccontextmanager, suppress
from functools import partial
from time import perf_counter

from tests.benchmarks.load import RunError, status_of
from tidings.local.ports import Port
from tidings.local.process import Process, python_module

START_TIMEOUT = 60


def prefixed(settings):
    return {f"TIDINGS_{name.upper()}": value for name, value in settings.items()}


class Stack:
    stop_timeout = 5

    def __init__(self, contestant, settings, logs):
        self.contestant = contestant
        self.logs = logs
        # The caller's own settings, like the checkout's .env, must not reach a contestant.
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith("TIDINGS_")
        }
        self.environment |= prefixed(settings)
        self.environment["PYTHONPATH"] = str(contestant.checkout)
        self.processes = {}
        self.ports = {}

    async def __aenter__(self):
        await self._complete("prepare", self._python(*self.contestant.prepare.split()))
        return self

    async def __aexit__(self, *_):
        await asyncio.gather(
            *(asyncio.to_thread(each.stop, self.stop_timeout) for each in self.processes.values())
        )

    @property
    def pids(self):
        return {role: process.popen.pid for role, process in self.processes.items()}

    async def start(self, role, *arguments, name=None, settings=None, open_files=None):
        """Starts a gateway or a worker, and waits until it is ready if it has a port to say so."""
        name = name or role
        limit = open_files and partial(resource.setrlimit, resource.RLIMIT_NOFILE, (open_files, open_files))
        self.ports[name] = Port()
        command = getattr(self.contestant, role).format(port=self.ports[name].number).split()
        self._spawn(name, self._python(*command, *arguments), settings, preexec_fn=limit)
        deadline = perf_counter() + START_TIMEOUT
        if "{port}" in getattr(self.contestant, role):
            while await status_of(self.ports[name].number, self.contestant.ready_path) != 200:
                self.check()
                if perf_counter() > deadline:
                    raise RunError(f"the {name} was not ready after {START_TIMEOUT} s")
                await asyncio.sleep(0.01)

    async def add_client(self, name):
        """Returns its key."""
        return (await self._complete("clients", self._python("tidings", "clients", "add", name))).split()[-1]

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

    def _python(self, *arguments):
        return [self.contestant.python, *python_module(*arguments)[1:]]

    async def _complete(self, name, command):
        """Runs a command to its end, and returns what it printed."""
        self._spawn(name, command)
        process = self.processes.pop(name)
        code = await asyncio.to_thread(process.wait)
        output = self._log(name).read_text()
        if code:
            raise RunError(f"{name} {process.exit_description}:\n{output[-1000:]}")
        return output

    def _spawn(self, name, command, settings=None, **options):
        environment = self.environment | prefixed(settings or {})
        with self._log(name).open("wb") as log:
            self.processes[name] = Process(
                command, env=environment, cwd=self.logs, stdout=log, stderr=log, **options
            )
