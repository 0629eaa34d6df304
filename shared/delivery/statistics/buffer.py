"""Counts outcomes in memory, and adds them to the shared totals every few seconds."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from dataclasses import astuple, dataclass

from shared.delivery.statistics.store import Statistics
from shared.model.errors import StoreUnavailableError
from shared.model.outcome import Outcome, Result

_FLUSH_INTERVAL = 2.0


@dataclass
class _Calls:
    sent: bool = False
    refused: bool = False
    failures: int = 0  # since the last success
    key: str | None = None  # of the notification that failed last


class StatisticsBuffer:
    """A crash or an outage loses a few seconds of these. The audit trail is the record."""

    def __init__(self, statistics: Statistics) -> None:
        self._statistics = statistics
        self._counts: dict[tuple[str, str, str, int], list[int]] = defaultdict(lambda: [0, 0])
        self._calls: dict[str, _Calls] = defaultdict(_Calls)

    def called(self, key: str, client: str, channel: str, outcome: Outcome, milliseconds: int) -> None:
        count = self._counts[client, channel, outcome.result, 1 << milliseconds.bit_length()]
        count[0] += 1
        count[1] += milliseconds
        calls = self._calls[channel]
        if outcome.result is Result.SENT:
            calls.sent, calls.failures = True, 0
        elif outcome.result is Result.TRANSIENT:
            calls.failures += 1
            calls.refused |= outcome.bad_credentials
            calls.key = key

    def ended(self, client: str, status: str) -> None:
        self._counts[client, "", status, 0][0] += 1

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_INTERVAL)
            await self.flush()

    async def flush(self) -> None:
        totals = [(*labels, *sums) for labels, sums in self._counts.items()]
        channels = [(name, *astuple(calls)) for name, calls in self._calls.items()]
        self._counts.clear()
        self._calls.clear()
        if totals:
            with suppress(StoreUnavailableError):
                await self._statistics.add(totals, channels)
