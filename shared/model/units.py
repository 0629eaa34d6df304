"""Durations and rates, as operators write them."""

import re
from typing import NamedTuple

_SECONDS_IN = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_SPELLINGS = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hr": "h", "hour": "h", "day": "d"}
_DURATION = re.compile(r"([0-9]+(?:\.[0-9]+)?)\s*([a-z]+)")
_RATE = re.compile(r"([0-9]+)\s*/\s*([0-9.]*)\s*([a-z]+)")


class Rate(NamedTuple):
    calls: int
    seconds: float

    @property
    def interval(self) -> float:
        return self.seconds / self.calls

    def __str__(self) -> str:
        return f"{self.calls}/{format_duration(self.seconds)}"


def parse_duration(text: str) -> float:
    """Seconds in a text such as `500ms`, `30s`, `30m`, `2h` or `7d`."""
    if match := _DURATION.fullmatch(text.strip().lower()):
        amount, unit = match.groups()
        if seconds := _SECONDS_IN.get(_SPELLINGS.get(unit.removesuffix("s"), unit)):
            return float(amount) * seconds
    raise ValueError(f"{text!r} is not a duration; write a number and a unit: 500ms, 30s, 30m, 2h or 7d")


def format_duration(seconds: float) -> str:
    milliseconds = round(seconds * 1000)
    for unit in ("d", "h", "m", "s"):
        whole, rest = divmod(milliseconds, round(_SECONDS_IN[unit] * 1000))
        if whole and not rest:
            return f"{whole}{unit}"
    return f"{milliseconds}ms"


def parse_rate(text: str) -> Rate:
    """A rate such as `30/s`, `20/m` or `25/5m`."""
    if match := _RATE.fullmatch(text.strip().lower()):
        calls, amount, unit = match.groups()
        rate = Rate(int(calls), parse_duration(f"{amount or 1}{unit}"))
        if rate.calls and rate.seconds:
            return rate
    raise ValueError(f"{text!r} is not a rate; write calls per period, above zero: 30/s, 20/m or 25/5m")
