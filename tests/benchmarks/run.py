"""One run: a contestant on a fresh database and vhost, with its receivers and its tally."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from time import perf_counter

from tests.benchmarks.load import API_KEY, RunError, ask, http_request, post_all
from tests.benchmarks.receivers import HttpReceiver, listening
from tests.benchmarks.relay import Relay, SmtpSink
from tests.benchmarks.tally import Tally
from tests.benchmarks.usage import Usage, metered

SETTINGS = {
    "API_KEY": API_KEY,
    "SECRET_KEY": "benchmark-secret-key-0123456789abcdef",
    "ALLOWED_NETWORKS": "127.0.0.0/8",
    "EMAIL_FROM": "sender@example.com",
    "TELEGRAM_TOKEN": "123456:benchmark",
    "TELEGRAM_API_URL": "http://{receiver}",
    "SMTP_URL": "smtp://{relay}",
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
    def __init__(self, options, stack, tally, addresses, relay, server_pids):
        self.options = options
        self.stack = stack
        self.tally = tally
        self.addresses = addresses
        self.relay = relay
        self.server_pids = server_pids
        self._next_number = 1

    def take(self, count):
        """The next `count` unused numbers."""
        self._next_number += count
        return range(self._next_number - count, self._next_number)

    @property
    def port(self):
        return self.stack.ports["gateway"].number

    async def get(self, path, key=API_KEY):
        return json.loads((await ask(self.port, http_request("GET", path, key=key)))[1])

    async def within(self, seconds, done):
        """Waits for `done()`, but no longer than that."""
        deadline = perf_counter() + seconds
        await self.wait(lambda: done() or perf_counter() > deadline, timeout=seconds + 1)

    async def wait(self, done, tally=None, timeout=None):
        """Waits for `done()`. False if nothing is posted or received for `--timeout` seconds first."""
        tally, progress = tally or self.tally, None
        while not done():
            self.stack.check()
            if progress != (latest := (len(tally.posted_at), len(tally.received_at))):
                progress, deadline = latest, perf_counter() + (timeout or self.options.timeout)
            if perf_counter() > deadline:
                return False
            await asyncio.sleep(0.02)
        return True

    async def submit(self, requests, numbers, tally=None, **pace):
        """Posts the numbers, and fails rather than hang if the gateway stops answering."""
        tally = tally or self.tally
        posting = asyncio.create_task(post_all(self.port, requests, numbers, tally, **pace))
        try:
            if not await self.wait(posting.done, tally):
                raise RunError(f"nothing moved for {self.options.timeout} s")
            await posting
        finally:
            posting.cancel()
            await asyncio.wait([posting])

    async def arrivals(self):
        await self.wait(lambda: not self.tally.missing)

    @asynccontextmanager
    async def measured(self):
        async with (
            self.stack.profiled(self.options.profile),
            metered(self.stack.pids | self.server_pids) as usage,
        ):
            yield usage


async def run_once(scenario, contestant, options, servers):
    tally, relay = Tally(), Relay(scenario.delay, scenario.round_trip)
    async with (
        listening(
            lambda: HttpReceiver(tally, scenario.delay, scenario.reply), scenario.receivers
        ) as receivers,
        listening(lambda: SmtpSink(tally, relay)) as (relay_address,),
        servers.fresh() as urls,
    ):

        def filled(text, receiver=receivers[0]):
            return text.replace("{receiver}", receiver).replace("{relay}", relay_address)

        settings = SETTINGS | scenario.settings | dict(options.set) | urls
        settings = {name: filled(value) for name, value in settings.items()}
        addresses = [filled(scenario.address, receiver) for receiver in receivers]
        async with contestant.stack(contestant, settings, options.logs) as stack:
            if scenario.target:
                # These runs leave work unfinished, and an orderly stop would wait for its open calls.
                stack.stop_timeout = 0.5
            result = await scenario.trial(
                Run(options, stack, tally, addresses, relay, servers.pids), scenario
            )
            # A double may come after the last first receipt, or while the worker stops.
            await asyncio.sleep(QUIET)
    result.lost, result.doubled = tally.missing, tally.doubled
    return result
