"""Notices the end of an account's outage, and releases the retries that it caused.

The first failures of an outage spend a try, as they are not yet evidence. In a quiet installation they may be all
that there is, so an account that has failed is also checked without sending anything.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

from shared.db.database import persistently
from shared.delivery.throttling.store import ThrottlingStore
from shared.lifecycle.outbox import Outbox
from shared.model.outcome import Result
from shared.providers.base import Provider

_TICK = 0.5
_MAX_CHECK_INTERVAL = 30.0
#: By then its retries have come back by themselves, with the default delays.
_WATCH_FOR = 3 * 3600.0


@dataclass(slots=True)
class _Watched:
    provider: Provider
    failed_at: float
    check_at: float = 0.0
    #: Without this, one 5xx would have its retry at once, and a message that causes it would lose its tries in seconds.
    is_confirmed: bool = False


class Outages:
    def __init__(self, store: ThrottlingStore, outbox: Outbox, send_timeout: float) -> None:
        self._store = store
        self._outbox = outbox
        self._send_timeout = send_timeout
        #: Both by the name of a circuit. An ended one has its channel.
        self._watched: dict[str, _Watched] = {}
        self._ended: dict[str, str] = {}
        self._has_work = asyncio.Event()

    def watch(self, circuit: str, provider: Provider, *, is_open: bool) -> None:
        now = time.monotonic()
        watched = self._watched.setdefault(circuit, _Watched(provider, now))
        # While notifications probe an open circuit, no check is needed.
        watched.check_at = now + (_MAX_CHECK_INTERVAL + 5 if is_open else 1)
        watched.is_confirmed |= is_open
        self._has_work.set()

    def end(self, circuit: str, channel: str, *, was_open: bool) -> None:
        watched = self._watched.pop(circuit, None)
        if was_open or (watched and watched.is_confirmed):
            self._ended[circuit] = channel
            self._has_work.set()

    async def run(self) -> None:
        while await self._has_work.wait():
            while self._ended:
                await self._release_retries(*self._ended.popitem())
            now = time.monotonic()
            due = [(circuit, each) for circuit, each in self._watched.items() if each.check_at <= now]
            await asyncio.gather(*(self._check(*each) for each in due))
            if not (self._watched or self._ended):
                self._has_work.clear()
            await asyncio.sleep(_TICK)

    async def _check(self, circuit: str, watched: _Watched) -> None:
        # Whatever goes wrong in a check, the next one may work, and sending does not depend on it.
        with suppress(Exception):
            outcome = await asyncio.wait_for(watched.provider.verify(), self._send_timeout)
            if outcome is None:
                self._watched.pop(circuit, None)
            elif outcome.result is Result.SENT:
                self.end(circuit, watched.provider.channel.name, was_open=False)
            else:
                watched.is_confirmed = True
        age = time.monotonic() - watched.failed_at
        watched.check_at = time.monotonic() + min(age, _MAX_CHECK_INTERVAL)
        if age > _WATCH_FOR:
            self._watched.pop(circuit, None)

    async def _release_retries(self, circuit: str, channel: str) -> None:
        await persistently(lambda: self._outbox.retry_now(channel, circuit))
        await persistently(lambda: self._store.close(circuit))
