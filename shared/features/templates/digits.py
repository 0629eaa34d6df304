"""Prints a number with the digits that were sent.

MiniJinja makes a 64-bit float of each number that it reads, and hands a whole float to Python as an int. So
`rewrites` asks MiniJinja what is a float, and the original is found again in the data.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from minijinja import pass_state

from shared.features.templates.missing import TOP, built_in

_MAX_EXACT_INTEGER = 2**63
_PATH = re.compile(r"""\w++(?:\.\w++|\[["']?-?\w++["']?\])*+""")
_KEY = re.compile(r"-?\w+")


def spelling(value: Any) -> str | None:
    """Of a number in the data that MiniJinja would print otherwise. One with an exponent is written out."""
    if isinstance(value, int) and abs(value) >= _MAX_EXACT_INTEGER:
        return str(value)
    text: str | None = getattr(value, "text", None) if isinstance(value, float) else None
    return text if text and "e" not in text.lower() else None


def as_sent(value: Any) -> Any:
    """For a value that was taken from the data in Python: a float becomes text."""
    return spelling(value) or (_plain(value) if isinstance(value, float) else value)


def lookup(value: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        if (
            isinstance(value, list)
            and key.removeprefix("-").isdecimal()
            and -len(value) <= int(key) < len(value)
        ):
            value = value[int(key)]
        else:
            value = dict.get(value, key) if isinstance(value, dict) else None
    return value


def _digits(state: Any, number: float, source: str) -> Any:
    """`source` is the expression that gave the float."""
    return _spelling_in_data(state, float(number), source) or _plain(float(number))


def _plain(number: float) -> Any:
    """As MiniJinja prints it, which differs from Python only where that uses an exponent."""
    return built_in("string", number) if "e" in (text := repr(number)) else text


def _each_with_digits(state: Any, items: Any, texts: Sequence[str], source: str) -> Any:
    """`texts` are the items as MiniJinja prints them. An array in the data still holds its originals."""
    if type(items) not in (list, tuple):
        return list(map(as_sent, items)) if isinstance(items, list) else items
    return [
        _digits(state, item, source) if type(item) in (int, float) and "." in text else item
        for item, text in zip(items, texts, strict=True)
    ]


def _spelling_in_data(state: Any, number: float, source: str) -> str | None:
    """Of an equal number: at a path in `source`, or else under a key that it names, or else anywhere."""
    data = state.lookup(TOP)
    paths = [_KEY.findall(path) for path in _PATH.findall(source)]
    for name, *keys in paths:
        found: Any = lookup(state.lookup(name), keys) if keys else dict.get(data, name)
        if _is_float(found) and float(found) == number:
            return spelling(found)
    if not hasattr(data, "_spellings"):
        data._spellings = {}
        for key, value in _floats_in(data, ""):
            for entry in (key, float(value)), (None, float(value)):
                # Where equal numbers differ in their digits, neither's are used.
                is_same = data._spellings.get(entry, spelling(value)) == spelling(value)
                data._spellings[entry] = spelling(value) if is_same else None
    entries = [(key, number) for key in (*(path[-1] for path in reversed(paths)), None)]
    return next((data._spellings[entry] for entry in entries if entry in data._spellings), None)


def _floats_in(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    """Each with the nearest key above it."""
    if isinstance(value, dict | list):
        for name, item in dict.items(value) if isinstance(value, dict) else ((key, each) for each in value):
            yield from _floats_in(item, name)
    elif _is_float(value):
        yield key, value


def _is_float(value: Any) -> bool:
    return isinstance(value, float) or bool(spelling(value))


_WITH_STATE: list[Callable[..., Any]] = [_digits, _each_with_digits]
FILTERS: dict[str, Callable[..., Any]] = {each.__name__: pass_state(each) for each in _WITH_STATE}
