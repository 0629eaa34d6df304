"""Rounds in decimal. MiniJinja rounds the binary float, in which 19.90 is a little less than 19.90."""

from collections.abc import Callable
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP, Context, Decimal
from typing import Any

from shared.features.templates.comparisons import as_number
from shared.features.templates.missing import built_in, defined

_METHODS = {"common": ROUND_HALF_UP, "floor": ROUND_FLOOR, "ceil": ROUND_CEILING}
#: A float's later digits may be the error of arithmetic, as in 19.9 * 100 = 1989.9999999999998.
_RELIABLE = Context(prec=15)
_EXACT = Context(prec=1000)


def _round(value: Any, precision: Any = None, method: Any = None) -> Any:
    """`rewrites` passes a float as text, since a whole one would arrive as an int."""
    number, places, mode = as_number(defined(value)), precision or 0, _METHODS.get(method or "common")
    if not (mode and type(number) in (int, float) and type(places) is int and abs(places) < 100):
        return built_in("round", number, precision, method)
    scaled = _decimal(number, places).scaleb(places, _EXACT)
    return type(number)(scaled.to_integral_value(mode).scaleb(-places, _EXACT))


def _decimal(number: float, places: int = 0) -> Decimal:
    exact = Decimal(repr(number))
    return _RELIABLE.plus(exact) if exact.adjusted() + places < _RELIABLE.prec - 2 else exact


FILTERS: dict[str, Callable[..., Any]] = {
    "round": _round,
    "_reliable": lambda number: float(_decimal(number)),
}
