"""Numbers, times and links as the pages write them."""

import json
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from gateway.console.tokens import ROOT

_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def link(path: str, query: dict[str, Any] | None = None, /, **more: Any) -> str:
    """None leaves a parameter out."""
    given = {name: value for name, value in ((query or {}) | more).items() if value is not None}
    return f"{ROOT}{path}?{urlencode(given)}" if given else f"{ROOT}{path}"


def duration(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= size:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{round(seconds * 1000)} ms"


def relative(moment: str) -> str:
    ago = (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()
    for unit, size in _UNITS:
        if whole := int(abs(ago) / size):
            return f"{whole} {unit} ago" if ago > 0 else f"in {whole} {unit}"
    return "just now"


def exact(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def number(value: int) -> str:
    return f"{value:,}"


def counted(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'' if value == 1 else 's'}"


def percent(share: float) -> str:
    """Rounded down, so that 100% means that nothing failed."""
    return f"{int(share * 1000) / 10:g}%"


def pretty(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


FILTERS = {each.__name__: each for each in (duration, relative, exact, number, counted, percent, pretty)}
