"""Closes the ways in which MiniJinja lets a missing value pass for one that is there."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from minijinja import Environment, escape, pass_state, safe

_METHODS = frozenset(name for name in dir(dict) if not name.startswith("_"))
_METHOD = re.compile(rf"\b({'|'.join(_METHODS)})\b")
TOP = "_data"
_BUILT_IN = Environment()
#: What MiniJinja prints for its own functions, whose names are likely keys too.
FUNCTIONS = {str(_BUILT_IN.eval_expr(name)): name for name in ("dict", "namespace", "range")}


def _given(name: str, value: Any) -> Any:
    # A missing value reaches Python as None.
    if value is None:
        raise LookupError(f"what `{name}` is given is undefined or null")
    return value


def _strictly(name: str, value: Any, *arguments: Any, **options: Any) -> Any:
    listed = [f"arguments[{n}]" for n in range(len(arguments))] + [f"{key}=options.{key}" for key in options]
    return _BUILT_IN.eval_expr(
        f"value|{name}({', '.join(listed)})", value=_given(name, value), arguments=arguments, options=options
    )


def _items(name: str, items: Any, attribute: Any) -> list[Any]:
    if attribute is not None:
        items = _strictly("map", _given(name, items), attribute=attribute)
    return [_given(name, item) for item in _given(name, items)]


def _sum(items: Any, attribute: Any = None, **options: Any) -> Any:
    return _strictly("sum", _items("sum", items, attribute), **options)


@pass_state
def _join(state: Any, items: Any, d: Any = None, attribute: Any = None) -> Any:
    """`d`, the separator, has the name that Jinja gives it."""
    separator, *texts = (
        each if isinstance(each, str) else _strictly("string", each)
        for each in ("" if d is None else d, *_items("join", items, attribute))
    )
    if state.name.endswith("html") and any(hasattr(text, "__html__") for text in (separator, *texts)):
        return safe(str(escape(separator)).join(map(escape, texts)))
    return separator.join(texts)


#: The built-in ones take a missing value as empty, or a null as the word "None".
STRICT_FILTERS: dict[str, Callable[..., Any]] = {
    **{name: partial(_strictly, name) for name in ("length", "count", "urlencode", "escape", "e", "safe")},
    **{
        name: partial(_strictly, name) for name in ("title", "capitalize", "upper", "lower", "trim", "indent")
    },
    "sum": _sum,
    "join": _join,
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
