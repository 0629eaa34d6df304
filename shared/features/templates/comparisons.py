"""Compares as people mean it. MiniJinja orders values of different kinds by their kind, so that "3" > 5."""

import operator
import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from shared.features.templates.missing import DataError, built_in, defined

_NUMBER = re.compile(r"\s*[+-]?(?:[0-9]+(\.[0-9]*)?|(\.[0-9]+))\s*")
#: A comma may group thousands or start the fraction.
_AMBIGUOUS_NUMBER = re.compile(r"\s*[+-]?[0-9][0-9.]*(,[0-9.]+)+\s*")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_KINDS = (
    (bool, "true or false"),
    (int | float, "a number"),
    (str, "text"),
    (dict, "an object"),
    (type(None), "null"),
    (object, "an array"),
)
_TESTS = {
    "==": ("eq", "equalto"),
    "!=": ("ne",),
    "<": ("lt", "lessthan"),
    "<=": ("le",),
    ">": ("gt", "greaterthan"),
    ">=": ("ge",),
    "in": (),
}


def as_number(value: Any) -> Any:
    """Forms and CSV files give numbers as text. Anything else stays as it is."""
    if isinstance(value, str) and len(value) < 100 and (found := _NUMBER.fullmatch(value)):
        return float(value) if found.lastindex else int(value)
    return value


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _equal(left: Any, right: Any) -> bool:
    if isinstance(right, str):
        left, right = right, left
    if isinstance(left, str) and isinstance(right, bool):
        return left.strip().lower() in (str(right).lower(), str(int(right)))
    if isinstance(left, str) and _is_number(right):
        if _AMBIGUOUS_NUMBER.fullmatch(left):
            raise _mismatch(left, right)
        return bool(as_number(left) == right)
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(_equal, left, right, strict=True))
    if {_kind(left), _kind(right)} == {"an array", "a number"}:
        raise _mismatch(left, right)
    return bool(left == right)


def _contains(container: Any, item: Any) -> bool:
    if isinstance(container, str):
        return item is not None and str(item) in container
    if container is None or _is_number(container):
        raise DataError(f"looks for something in {_kind(container)}")
    if item in container:
        return True
    # Python has settled it for values of the item's own type.
    others = set(map(type, container)) & ({str, int, float, bool} - {type(item)})
    return bool(others) and any(_equal(item, each) for each in container if type(each) in others)


def _ordered(sign: str, left: Any, right: Any) -> bool:
    if (left if sign.startswith(">") else right) is None:
        # `{% if discount > 0 %}` is commonly written for a value that may be null.
        return False
    numbers = as_number(left), as_number(right)
    if all(map(_is_number, numbers)):
        left, right = numbers
    elif _kind(left) != _kind(right) or isinstance(left, dict):
        raise _mismatch(left, right)
    return bool(_ORDERS[sign](left, right))


def _holds(sign: str, left: Any, right: Any) -> bool:
    if sign in _ORDERS:
        return _ordered(sign, left, right)
    return (_contains(right, left) if sign.endswith("in") else _equal(left, right)) == (sign in ("==", "in"))


def _compare(operands: Sequence[Any], signs: Sequence[str], place: str) -> bool:
    try:
        pairs = zip(signs, pairwise(map(defined, operands)), strict=True)
        return all(_holds(sign, left, right) for sign, (left, right) in pairs)
    except DataError as error:
        raise DataError(error.cause, error.place or place) from None


def _mismatch(left: Any, right: Any) -> DataError:
    kinds = [_kind(left), _kind(right)]
    if set(kinds) == {"text", "a number"}:
        return DataError("compares a number with text that is not a number such as 1234.5")
    hint = "; `|length` counts an array's items" if "an array" in kinds else ""
    return DataError(f"compares {kinds[0]} with {kinds[1]}{hint}")


def _kind(value: Any) -> str:
    return next(name for kind, name in _KINDS if isinstance(value, kind))


def _divisible(value: Any, divisor: Any, remainder: int = 0) -> bool:
    value, divisor = as_number(value), as_number(divisor)
    if value is not None and not _is_number(value):
        raise _mismatch(value, divisor)
    return value is not None and value % divisor == remainder


def _keys(items: Any, attribute: Any) -> list[Any]:
    return list(items if attribute is None else built_in("map", items, attribute=attribute))


def _numeric(items: Any, attribute: Any = None, **_: Any) -> bool:
    """Whether an array is to be ordered by numbers, of which some are given as text."""
    keys = _keys(items, attribute) if isinstance(items, list | tuple) else []
    return any(isinstance(key, str) for key in keys) and all(_is_number(as_number(key)) for key in keys)


def _sorted(
    items: Any, attribute: Any = None, reverse: bool = False, case_sensitive: bool = False
) -> list[Any]:
    pairs = zip(map(as_number, _keys(items, attribute)), items, strict=True)
    return [item for _, item in sorted(pairs, key=operator.itemgetter(0), reverse=reverse)]


FILTERS: dict[str, Callable[..., Any]] = {
    "_compare": _compare,
    "_number": lambda value: as_number(defined(value)),
    "_sort": _sorted,
    "_min": lambda items, **options: _sorted(items, **options)[0],
    "_max": lambda items, **options: _sorted(items, reverse=True, **options)[0],
}
TESTS: dict[str, Callable[..., bool]] = {
    **{name: partial(_holds, sign) for sign, names in _TESTS.items() for name in (sign, *names)},
    "divisibleby": _divisible,
    "even": lambda value: _divisible(value, 2),
    "odd": lambda value: _divisible(value, 2, 1),
    "_numeric": _numeric,
    "_array": lambda value: _kind(value) == "an array",
}
