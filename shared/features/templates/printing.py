"""Turns values into text: null as nothing, and a number with the digits that were sent."""

import re
from collections.abc import Callable, ItemsView, ValuesView
from functools import partial
from typing import Any

from minijinja import Environment, escape, pass_state, safe

from shared.features.templates.comparisons import as_number
from shared.features.templates.digits import as_sent, lookup, spelling
from shared.features.templates.missing import FUNCTIONS, built_in, defined, given

#: Python's, which Jinja2 users know and MiniJinja lacks.
EXTRA_METHODS = (
    *("center", "ljust", "rjust", "zfill", "removeprefix", "removesuffix"),
    *("rsplit", "partition", "rpartition", "casefold", "swapcase", "istitle", "isdecimal"),
)
#: They work on text, and refuse null.
TEXT_ONLY = ("e", "escape", "safe", "indent", "title", "capitalize", "upper", "lower", "trim")
#: What MiniJinja prints for its own functions.
_PRINTED_FUNCTIONS = {str(Environment().eval_expr(name)): name for name in FUNCTIONS}
_PERCENT_FIELD = re.compile(r"%(?:\((\w*)\))?([^a-zA-Z%]*.)")
_FIELD = re.compile(r"\{(\w*):?([^{}]*)\}")
_WHOLE = re.compile(r"(?:.?[<>^]\d*)?|-?\d*s")


class _Unquoted(str):
    __repr__ = str.__str__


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
    return "" if value is None else _printable(defined(value))


def _printable(value: Any) -> Any:
    """A whole array or object is printed by Python, which would write `None` and drop a number's digits."""
    if isinstance(value, dict):
        return {key: _printable(value[key]) for key in value}
    if isinstance(value, list | tuple | ValuesView | ItemsView):
        return (tuple if isinstance(value, tuple) else list)(map(_printable, value))
    text = "null" if value is None else spelling(value)
    return _Unquoted(text) if text else value


def _items(name: str, items: Any, attribute: Any) -> list[Any]:
    if attribute is not None:
        originals = (lookup(item, str(attribute).split(".")) for item in given(name, items))
        values = built_in("map", items, attribute=attribute)
        items = [
            each if isinstance(each, int | float) else value
            for each, value in zip(originals, values, strict=True)
        ]
    return [given(name, item) for item in given(name, items)]


def _sum(items: Any, attribute: Any = None, start: Any = 0) -> Any:
    return built_in("sum", [start, *map(as_number, _items("sum", items, attribute))])


@pass_state
def _join(state: Any, items: Any, d: Any = None, attribute: Any = None) -> Any:
    """`d`, the separator, has the name that Jinja gives it."""
    separator, *texts = (
        each if isinstance(each, str) else built_in("string", _printable(each))
        for each in ("" if d is None else d, *_items("join", items, attribute))
    )
    if state.name.endswith("html") and any(hasattr(text, "__html__") for text in (separator, *texts)):
        return safe(str(escape(separator)).join(map(escape, texts)))
    return separator.join(texts)


def _on_text(name: str, value: Any, *arguments: Any, **options: Any) -> Any:
    return built_in(name, _printable(given(name, value)), *arguments, **options)


def _urlencode(value: Any) -> Any:
    return built_in(
        "urlencode", {key: as_sent(value[key]) for key in value} if isinstance(value, dict) else value
    )


def _method(value: Any, name: str, *arguments: Any, **options: Any) -> Any:
    if name not in EXTRA_METHODS:
        raise LookupError(f"text has no method `{name}`")
    return getattr(value if isinstance(value, str) else str(value), name)(*arguments, **options)


def _prints_whole(form: Any, key: str) -> bool:
    """Whether a format prints this argument as it is, as `%s` and `{}` do and `%.2f` and `{:,}` do not."""
    fields = (_PERCENT_FIELD if key.startswith("%") else _FIELD).findall(re.sub("%%|{{", "", str(form)))
    return all(
        _WHOLE.fullmatch(spec)
        for position, (name, spec) in enumerate(fields)
        if (name or str(position)) == key.removeprefix("%")
    )


#: The built-in ones take a missing value as empty, or a null as the word "None".
FILTERS: dict[str, Callable[..., Any]] = {
    **{name: partial(built_in, name) for name in ("length", "count")},
    **{name: partial(_on_text, name) for name in TEXT_ONLY},
    "urlencode": _urlencode,
    "sum": _sum,
    "join": _join,
    "center": lambda value, width=80: _method(value, "center", width),
    "wordcount": lambda value: len(re.findall(r"\w+", str(value))),
    "_apply": lambda value, name, options: built_in(name, _text(value), **options),
    "_text": _text,
    "_method": _method,
    "_prints_whole": _prints_whole,
    "_format_arguments": lambda value: list(map(_text, value if isinstance(value, tuple) else [value])),
}
