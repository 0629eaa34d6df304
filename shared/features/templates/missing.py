"""Closes the ways in which MiniJinja lets a missing value pass for one that is there."""

import re
from collections.abc import Collection
from typing import Any

from minijinja import Environment

_METHODS = frozenset(name for name in dir(dict) if not name.startswith("_"))
_BUILT_IN = Environment()
#: MiniJinja's own functions, whose names are likely keys too.
FUNCTIONS = ("cycler", "dict", "joiner", "namespace", "range")
_TAKEN_NAME = re.compile(rf"\b({'|'.join((*_METHODS, *FUNCTIONS))})\b")
LENGTH_NAMES = ("length", "size", "count", "len")
TOP = "__data"
#: Starts the text that `rewrites` passes in place of an undefined value. No data holds this character.
MISSING = "\x00"


class DataError(Exception):
    """The data does not suit the template. `place` is a line number, a colon and the expression."""

    def __init__(self, cause: str, place: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.place = place


def defined(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(MISSING):
        raise DataError("is undefined", value[1:])
    return value


def given(name: str, value: Any) -> Any:
    # A missing value reaches a filter as None.
    if value is None:
        raise LookupError(f"what `{name}` is given is undefined or null")
    return value


def built_in(name: str, value: Any, *arguments: Any, **options: Any) -> Any:
    """MiniJinja's own filter, but it refuses a missing value."""
    listed = [f"arguments[{n}]" for n in range(len(arguments))] + [f"{key}=options.{key}" for key in options]
    return _BUILT_IN.eval_expr(
        f"value|{name}({', '.join(listed)})", value=given(name, value), arguments=arguments, options=options
    )


class _Keys(dict[str, Any]):
    """MiniJinja reads `order.items` as a key and, failing that, as an attribute: the dict's method.

    Only that second look is refused, since MiniJinja needs `items` to see a mapping, and so does `order.items()`.
    """

    _missed: object = None

    def __missing__(self, key: object) -> None:
        self._missed = key
        raise KeyError(key)

    def __getattribute__(self, name: str) -> Any:
        if name in _METHODS and self._missed == name:
            self._missed = None
            raise AttributeError(name)
        return super().__getattribute__(name)


class _Items(list[Any]):
    def __getattr__(self, name: str) -> int:
        if name in LENGTH_NAMES:
            return len(self)
        # PHP writes an empty object as an empty array.
        if name.startswith("_") or not self:
            raise AttributeError(name)
        raise DataError(f"an array has no `{name:.50}`; `|length` counts its items")


def preamble(source: str, called: Collection[str]) -> str:
    """The top level is a dict of MiniJinja's making, so there such names must be set from `guarded` data."""
    names = set(_TAKEN_NAME.findall(source)).difference(called)
    return "".join(f"{{% set {name} = {TOP}.{name} %}}" for name in names)


def guarded(data: dict[str, Any]) -> dict[str, Any]:
    top = _guard(data)
    return {**top, TOP: top}


def _guard(value: Any) -> Any:
    if isinstance(value, dict):
        return _Keys({key: _guard(item) for key, item in value.items()})
    return _Items(map(_guard, value)) if isinstance(value, list) else value
