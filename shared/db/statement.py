"""Plain SQL with named inputs, for the hot path, where SQLAlchemy's execution would triple a statement's cost."""

import re
from collections.abc import Iterable
from datetime import datetime
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

#: Marks a field of a row that no statement reads.
NOT_SENT = ""

_TYPES = {bool: "bool", int: "int", float: "float8", str: "text", bytes: "bytea", datetime: "timestamptz"}
_INPUT = re.compile(r"@(\w+)(?:\.(\w+|\*))?")


class Statement:
    """Each input is a type, or a NamedTuple whose rows are sent as one array for each field.

    In the SQL, `@name` is a value, or a table of those rows; `@name.field` is one array, and `@name.*` lists the
    fields. Calling it with the inputs gives the arguments of `Database.fetch`.
    """

    def __init__(self, sql: str, **inputs: Any) -> None:
        parameters: list[str] = []
        expansions: dict[tuple[str, str | None], str] = {}
        self._positions: dict[str, list[int] | None] = {}

        def parameter(sql_type: str) -> str:
            parameters.append(f"${len(parameters) + 1}::{sql_type}")
            return parameters[-1]

        for name, kind in inputs.items():
            if not hasattr(kind, "_fields"):
                expansions[name, None], self._positions[name] = parameter(_sql_type(kind)), None
                continue
            types = {
                field: _sql_type(hint) for field, hint in get_type_hints(kind, include_extras=True).items()
            }
            arrays = {field: parameter(f"{sql_type}[]") for field, sql_type in types.items() if sql_type}
            self._positions[name] = [kind._fields.index(field) for field in arrays]
            expansions |= {(name, field): array for field, array in arrays.items()}
            expansions[name, "*"] = fields = ", ".join(arrays)
            expansions[name, None] = f"unnest({', '.join(arrays.values())}) AS {name} ({fields})"
        self._sql = _INPUT.sub(lambda found: expansions[found[1], found[2]], sql)

    def __call__(self, **inputs: Any) -> tuple[str, *tuple[Any, ...]]:
        arguments: list[Any] = []
        for name, positions in self._positions.items():
            arguments += [inputs[name]] if positions is None else _arrays(inputs[name], positions)
        return self._sql, *arguments


def _arrays(rows: Iterable[tuple[Any, ...]], positions: list[int]) -> Iterable[Any]:
    columns = list(zip(*rows, strict=True))
    if not columns:
        return [()] * len(positions)
    first, *others = (columns[position] for position in positions)
    # `unnest` fills a short array with nulls, and asyncpg takes a while for each element.
    return first, *(() if each[0] is None and each.count(None) == len(each) else each for each in others)


def _sql_type(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return str(arguments[1])
    if origin in (Union, UnionType):
        return _sql_type(next(each for each in arguments if each is not NoneType))
    if origin is list:
        return f"{_sql_type(arguments[0])}[]"
    return next(name for kind, name in _TYPES.items() if issubclass(hint, kind))
