"""Counts outcomes in memory, and adds them to the shared totals every few seconds."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from shared.delivery.statistics.store import ChannelNews, Statistics
from shared.model.errors import StoreUnavailableError
from shared.model.outcome import Outcome, Result

_FLUSH_INTERVAL = 2.0


class _News:
    sent = False
    refused = False
    failures = 0
    key: str | None = None


class StatisticsBuffer:
    """A crash or an outage loses a few seconds of these. The audit trail is the record."""

    def __init__(self, statistics: Statistics) -> None:
        self._statistics = statistics
        self._counts: dict[tuple[str, str, str, int], list[int]] = defaultdict(lambda: [0, 0])
        self._news: dict[str, _News] = defaultdict(_News)

    def called(self, key: str, client: str, channel: str, outcome: Outcome, milliseconds: int) -> None:
        count = self._counts[client, channel, outcome.result, 1 << milliseconds.bit_length()]
        count[0] += 1
        count[1] += milliseconds
        news = self._news[channel]
        if outcome.result is Result.SENT:
            news.sent, news.failures = True, 0
        elif outcome.result is Result.TRANSIENT:
            news.failures += 1
            news.refused |= outcome.bad_credentials
            news.key = key

    def ended(self, client: str, status: str) -> None:
        self._counts[client, "", status, 0][0] += 1

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_INTERVAL)
            await self.flush()

    async def flush(self) -> None:
        tallies = [(*labels, count, total_ms) for labels, (count, total_ms) in self._counts.items()]
        news = [ChannelNews(name, n.sent, n.refused, n.failures, n.key) for name, n in self._news.items()]
        self._counts.clear()
        self._news.clear()
        if tallies:
            with suppress(StoreUnavailableError):
                await self._statistics.add(tallies, news)
