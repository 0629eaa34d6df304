"""Closes the two ways in which MiniJinja lets a missing value pass for one that is there."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from minijinja import Environment

_METHODS = frozenset(name for name in dir(dict) if not name.startswith("_"))
_METHOD = re.compile(rf"\b({'|'.join(_METHODS)})\b")
TOP = "_data"
_BUILT_IN = Environment()


def _strictly(name: str, value: Any) -> Any:
    # A missing value reaches Python as None.
    if value is None:
        raise LookupError(f"what `{name}` is given is undefined or null")
    return _BUILT_IN.eval_expr(f"value|{name}", value=value)


#: The built-in ones take a missing value as empty.
STRICT_FILTERS: dict[str, Callable[[Any], Any]] = {
    name: partial(_strictly, name) for name in ("length", "count", "urlencode", "escape", "e")
}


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


def preamble(source: str) -> str:
    """The top level is a dict of MiniJinja's making, so there a method's name must be set from `guarded` data."""
    return "".join(f"{{% set {name} = {TOP}.{name} %}}" for name in set(_METHOD.findall(source)))


def guarded(data: dict[str, Any]) -> dict[str, Any]:
    top = _guard(data)
    return {**top, TOP: top}


def _guard(value: Any) -> Any:
    if isinstance(value, dict):
        return _Keys({key: _guard(item) for key, item in value.items()})
    return [_guard(item) for item in value] if isinstance(value, list) else value
