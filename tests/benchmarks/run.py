"""One run: a contestant on a fresh database and vhost, with its receivers and its tally."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from time import perf_counter

from tests.benchmarks.load import API_KEY, RunError, post_all
from tests.benchmarks.receivers import HttpReceiver, SmtpSink, listening
from tests.benchmarks.stack import Stack
from tests.benchmarks.tally import Tally
from tests.benchmarks.usage import Usage, metered

SETTINGS = {
    "API_KEY": API_KEY,
    "SECRET_KEY": "benchmark-secret-key-0123456789abcdef",
    "ALLOWED_NETWORKS": "127.0.0.0/8",
    "EMAIL_FROM": "sender@example.com",
    "TELEGRAM_TOKEN": "123456:benchmark",
}
QUIET = 1.0


@dataclass
class Result:
    count: int
    usage: Usage
    rate: float | None = None
    delays: list | None = None
    extra: dict = field(default_factory=dict)
    lost: int = 0
    doubled: int = 0


class Run:
    def __init__(self, options, stack, tally, addresses, server_pids):
        self.options = options
        self.stack = stack
        self.tally = tally
        self.addresses = addresses
        self.server_pids = server_pids
        self._next_number = 1

    def take(self, count):
        """The next `count` unused numbers."""
        self._next_number += count
        return range(self._next_number - count, self._next_number)

    async def _wait(self, done, tally):
        """Waits for `done()`. False if nothing is posted or received for `--timeout` seconds first."""
        progress = None
        while not done():
            self.stack.check()
            if progress != (latest := (len(tally.posted_at), len(tally.received_at))):
                progress, deadline = latest, perf_counter() + self.options.timeout
            if perf_counter() > deadline:
                return False
            await asyncio.sleep(0.02)
        return True

    async def submit(self, requests, numbers, tally=None, **pace):
        """Posts the numbers, and fails rather than hang if the gateway stops answering."""
        tally = tally or self.tally
        port = self.stack.ports["gateway"].number
        posting = asyncio.create_task(post_all(port, requests, numbers, tally, **pace))
        try:
            if not await self._wait(posting.done, tally):
                raise RunError(f"nothing moved for {self.options.timeout} s")
            await posting
        finally:
            posting.cancel()

    async def arrivals(self):
        await self._wait(lambda: not self.tally.missing, self.tally)

    @asynccontextmanager
    async def measured(self):
        async with (
            self.stack.profiled(self.options.profile),
            metered(self.stack.pids | self.server_pids) as usage,
        ):
            yield usage


async def run_once(scenario, contestant, options, servers):
    tally = Tally()
    async with (
        listening(
            lambda: HttpReceiver(tally, scenario.delay, scenario.failing), scenario.receivers
        ) as receivers,
        listening(lambda: SmtpSink(tally, scenario.delay)) as (relay,),
        servers.fresh() as urls,
    ):
        providers = {"SMTP_URL": f"smtp://{relay}", "TELEGRAM_API_URL": f"http://{receivers[0]}"}
        settings = SETTINGS | scenario.settings | dict(options.set) | urls | providers
        addresses = [scenario.address.format(receiver=receiver) for receiver in receivers]
        async with Stack(contestant, settings, options.logs) as stack:
            result = await scenario.trial(Run(options, stack, tally, addresses, servers.pids), scenario)
            # A double may come after the last first receipt, or while the worker stops.
            await asyncio.sleep(QUIET)
    result.lost, result.doubled = tally.missing, tally.doubled
    return result
