"""The statistics, shaped into a chart and a table of channels."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from shared.delivery.statistics.store import Total
from shared.lifecycle.states import Status
from shared.model.outcome import Result


@dataclass
class Bar:
    label: str
    sent: int
    failed: int


@dataclass
class Chart:
    bars: list[Bar]
    top: int
    sent: int
    failed: int


@dataclass
class ChannelFigures:
    name: str
    calls: int
    success: float
    mean_ms: float
    p95_under_ms: int


def chart_of(rows: Sequence[Total], span: timedelta, period: timedelta) -> Chart:
    ended = Counter({(row.period, row.outcome): row.number for row in rows if row.period})
    now = datetime.now(UTC)
    latest = now - (now - datetime.fromtimestamp(0, UTC)) % period
    starts = [latest - period * ago for ago in range(span // period, -1, -1)]
    bars = [Bar(f"{at:%H:%M}", ended[at, Status.SENT], ended[at, Status.FAILED]) for at in starts]
    top = _round_up(max(bar.sent + bar.failed for bar in bars))
    return Chart(bars, top, sum(bar.sent for bar in bars), sum(bar.failed for bar in bars))


def channels_of(rows: Sequence[Total]) -> list[ChannelFigures]:
    """The busiest first."""
    by_channel = defaultdict(list)
    for row in rows:
        if row.channel:
            by_channel[row.channel].append(row)
    return sorted((_figures(*each) for each in by_channel.items()), key=lambda figures: -figures.calls)


def _figures(name: str, rows: Sequence[Total]) -> ChannelFigures:
    calls = sum(row.number for row in rows)
    sent = sum(row.number for row in rows if row.outcome == Result.SENT)
    p95 = min(
        bound.under_ms
        for bound in rows
        if sum(row.number for row in rows if row.under_ms <= bound.under_ms) >= 0.95 * calls
    )
    return ChannelFigures(name, calls, sent / calls, sum(row.total_ms for row in rows) / calls, p95)


def _round_up(tallest: int) -> int:
    """To a round number whose half is whole, for the axis."""
    step: int = 2 * 10 ** max(0, len(str(tallest // 3)) - 1)
    return max(1, math.ceil(tallest / step)) * step
