"""Turns values into text: null as nothing, and a number with the digits that were sent."""

import re
from collections.abc import Callable, ItemsView, Iterator, Sequence, ValuesView
from functools import partial
from typing import Any

from minijinja import Environment, escape, pass_state, safe

from shared.features.templates.comparisons import as_number
from shared.features.templates.missing import FUNCTIONS, TOP, built_in, defined, given

#: Python's, which Jinja2 users know and MiniJinja lacks.
EXTRA_METHODS = (
    *("center", "ljust", "rjust", "zfill", "removeprefix", "removesuffix"),
    *("rsplit", "partition", "rpartition", "casefold", "swapcase", "istitle", "isdecimal"),
)
#: What MiniJinja prints for its own functions.
_PRINTED_FUNCTIONS = {str(Environment().eval_expr(name)): name for name in FUNCTIONS}
_SPELLINGS = "_spellings"
_MAX_EXACT_INTEGER = 2**63


class _Null:
    def __repr__(self) -> str:
        return "null"


def finalize(value: Any) -> Any:
    if callable(value):
        # A missing key such as `items.index` finds the array's method of that name.
        raise LookupError(f"`{value.__name__}` is undefined")
    if isinstance(value, str):
        if value in _PRINTED_FUNCTIONS:
            raise LookupError(f"`{_PRINTED_FUNCTIONS[value]}` is undefined")
        return NotImplemented
    return NotImplemented if isinstance(value, int | float) else _text(value)


def _text(value: Any) -> Any:
    return "" if value is None else _spell_nulls(defined(value))


def _spell_nulls(value: Any) -> Any:
    """A whole array or object is printed by Python, which would write `None`."""
    if value is None:
        return _Null()
    if isinstance(value, dict):
        return {key: _spell_nulls(value[key]) for key in value}
    if isinstance(value, list | tuple | ValuesView | ItemsView):
        return (tuple if isinstance(value, tuple) else list)(map(_spell_nulls, value))
    return value


def _spelling(value: Any) -> str | None:
    """Of a number in the data that MiniJinja, with its 64 bits, would print otherwise."""
    if isinstance(value, int) and abs(value) >= _MAX_EXACT_INTEGER:
        return str(value)
    text: str | None = getattr(value, "text", None) if isinstance(value, float) else None
    return text if text and "e" not in text.lower() else None


@pass_state  # type: ignore[arg-type]
def _digits(state: Any, number: float, path: Sequence[str]) -> Any:
    """MiniJinja has made a plain float of it, so the original is found again: by its path, or else by value."""
    data = state.lookup(TOP)
    found = state.lookup(path[0]) if path[1:] else dict.get(data, path[0])
    for key in path[1:]:
        if isinstance(found, list) and key.isdecimal() and int(key) < len(found):
            found = found[int(key)]
        else:
            found = dict.get(found, key) if isinstance(found, dict) else None
    if isinstance(found, int | float) and float(found) == number:
        return _spelling(found) or number
    if not hasattr(data, _SPELLINGS):
        spellings: dict[float, str | None] = {}
        for value, text in _numbers_in(data):
            spellings[value] = text if spellings.get(value, text) == text else None
        setattr(data, _SPELLINGS, spellings)
    return getattr(data, _SPELLINGS).get(number) or number


def _numbers_in(value: Any) -> Iterator[tuple[float, str | None]]:
    if isinstance(value, dict | list):
        for item in dict.values(value) if isinstance(value, dict) else value:
            yield from _numbers_in(item)
    elif isinstance(value, float) or _spelling(value):
        yield float(value), _spelling(value)


def _items(name: str, items: Any, attribute: Any) -> list[Any]:
    if attribute is not None:
        items = built_in("map", given(name, items), attribute=attribute)
    return [given(name, item) for item in given(name, items)]


def _sum(items: Any, attribute: Any = None, start: Any = 0) -> Any:
    return built_in("sum", [start, *map(as_number, _items("sum", items, attribute))])


@pass_state
def _join(state: Any, items: Any, d: Any = None, attribute: Any = None) -> Any:
    """`d`, the separator, has the name that Jinja gives it."""
    separator, *texts = (
        each if isinstance(each, str) else _spelling(each) or built_in("string", _spell_nulls(each))
        for each in ("" if d is None else d, *_items("join", items, attribute))
    )
    if state.name.endswith("html") and any(hasattr(text, "__html__") for text in (separator, *texts)):
        return safe(str(escape(separator)).join(map(escape, texts)))
    return separator.join(texts)


def _on_text(name: str, value: Any, *arguments: Any, **options: Any) -> Any:
    return built_in(name, _spell_nulls(given(name, value)), *arguments, **options)


def _method(value: Any, name: str, *arguments: Any, **options: Any) -> Any:
    if name not in EXTRA_METHODS:
        raise LookupError(f"text has no method `{name}`")
    return getattr(value if isinstance(value, str) else str(value), name)(*arguments, **options)


def _format_arguments(value: Any) -> list[Any]:
    """What stands to the right of `%`."""
    return [_text(each) for each in (value if isinstance(value, tuple) else [value])]


#: The built-in ones take a missing value as empty, or a null as the word "None".
FILTERS: dict[str, Callable[..., Any]] = {
    **{name: partial(built_in, name) for name in ("length", "count", "urlencode")},
    **{name: partial(_on_text, name) for name in ("escape", "e", "safe", "indent")},
    **{name: partial(_on_text, name) for name in ("title", "capitalize", "upper", "lower", "trim")},
    "sum": _sum,
    "join": _join,
    "center": lambda value, width=80: _method(value, "center", width),
    "wordcount": lambda value: len(re.findall(r"\w+", str(value))),
    "_apply": lambda value, name, options: built_in(name, _text(value), **options),
    "_text": _text,
    "_digits": _digits,
    "_method": _method,
    "_format_arguments": _format_arguments,
}
