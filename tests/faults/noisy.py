"""A second client with a backlog in arrays: for a healthy, a hanging and a throttling receiver."""

import asyncio
import itertools
import time
from collections import Counter
from contextlib import contextmanager, suppress

from aiohttp import web

from tests.support.receiver import Receiver
from tests.support.waiting import run

#: Of each ten notifications.
KINDS = ["noisy"] * 4 + ["hanging"] * 4 + ["throttled"] * 2
#: Less than the send timeout, so that the ledger knows how many calls each notification needs.
HANG_SECONDS = 5
THROTTLE_EVERY = 3


class HangingReceiver(Receiver):
    def __init__(self):
        super().__init__()
        self._answering = asyncio.Event()

    def set_hanging(self, hangs):
        async def change():
            (self._answering.clear if hangs else self._answering.set)()

        run(change())

    async def respond(self, call):
        self.calls.append(call)
        with suppress(TimeoutError):
            async with asyncio.timeout(HANG_SECONDS):
                await self._answering.wait()
        return web.Response()


class NoisyClient:
    def __init__(self, system, per_second):
        added = system.cli("clients", "add", "noisy")
        assert added.returncode == 0, added.stderr
        self.key = added.stdout.strip()
        #: How many 429s each notification got.
        self.refusals = Counter()
        self._hanging = HangingReceiver()
        self.receivers = {
            "noisy": Receiver(),
            "hanging": self._hanging,
            "throttled": Receiver(then=self._throttle),
        }
        self._per_second = per_second
        self._numbers = itertools.count()
        self._next_throttle = 0.0

    def arrays(self):
        """One for each second, after a first of five seconds' worth."""
        for seconds in itertools.chain([5], itertools.repeat(1)):
            yield [self._notification() for _ in range(min(1000, seconds * self._per_second))]

    def recover(self):
        """From now on every receiver answers 200 at once."""
        self._hanging.set_hanging(False)
        self._next_throttle = float("inf")

    @contextmanager
    def answering(self):
        """For a graceful stop, which would wait for the calls that hang."""
        self._hanging.set_hanging(False)
        yield
        self._hanging.set_hanging(True)

    def _notification(self):
        number = next(self._numbers)
        kind = KINDS[number % len(KINDS)]
        return {
            "id": f"{kind}-{number}",
            "contacts": [self.receivers[kind].contact("/a")],
            "message": "Noise",
        }

    def _throttle(self, call):
        if time.monotonic() < self._next_throttle:
            return 200
        self._next_throttle = time.monotonic() + THROTTLE_EVERY
        self.refusals[call.id] += 1
        return 429, {"Retry-After": "1"}
