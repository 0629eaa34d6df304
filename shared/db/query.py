"""SQLAlchemy Core statements, compiled for asyncpg's own connections."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY, JSONB
from sqlalchemy.dialects.postgresql.asyncpg import PGCompiler_asyncpg, PGDialect_asyncpg

NOW = sa.func.now()

_DIALECT = PGDialect_asyncpg()  # type: ignore[no-untyped-call]
_READERS: dict[type, Callable[[Any], Any]] = {sa.Uuid: str, JSONB: json.loads}


class _InliningCompiler(PGCompiler_asyncpg):
    def visit_bindparam(self, bindparam: Any, **options: Any) -> Any:  # type: ignore[override]
        options["literal_binds"] = not bindparam.required
        return super().visit_bindparam(bindparam, **options)  # type: ignore[no-untyped-call]


class Query:
    """Build it at import, with a `bindparam` for each value that varies, and it costs no more than plain SQL.

    Its other values are written into the SQL, so that a cached plan can rely on them, as on a `LIMIT 1`.
    """

    def __init__(self, statement: Any, *, is_constant: bool = True) -> None:
        compiler = _InliningCompiler if is_constant else PGCompiler_asyncpg
        compiled = compiler(_DIALECT, statement, compile_kwargs={"render_postcompile": not is_constant})
        self.sql = str(compiled)
        self._parameters = [name.partition("__") for name in compiled.positiontup or ()]
        self._bound = {} if is_constant else compiled.params
        self._readers = [_READERS.get(type(column.type)) for column in statement.exported_columns]

    def arguments(self, values: Mapping[str, Any]) -> list[Any]:
        given = {**self._bound, **values}
        return [
            [row[int(field)] for row in given[name]] if field else given[name]
            for name, _, field in self._parameters
        ]

    def read(self, row: Any) -> tuple[Any, ...]:
        """A UUID as text, and JSON parsed."""
        pairs = zip(self._readers, row, strict=True)
        return tuple(read(value) if read and value is not None else value for read, value in pairs)


def unnest(name: str, *columns: sa.ColumnClause[Any]) -> sa.TableValuedAlias:
    """A table of the tuples that are passed as `name`. Each column travels as one array."""
    arrays = [sa.bindparam(f"{name}__{index}", type_=ARRAY(each.type)) for index, each in enumerate(columns)]
    typed = [sa.column(each.name, each.type) for each in columns]
    return sa.func.unnest(*arrays).table_valued(*typed).render_derived(name)


def among(column: sa.ColumnElement[Any], chosen: sa.Select[Any]) -> sa.ColumnElement[bool]:
    """Unlike IN, which may become a join, it runs `chosen` first and then looks each row up."""
    return column == sa.any_(sa.func.array(chosen.correlate(None).scalar_subquery()))


def lock_due(table: sa.Table, *columns: Any) -> sa.Select[Any]:
    """The ids of the `limit` rows that have been due longest, except those that another process is taking."""
    due = sa.select(table.c.id, *columns).where(table.c.due_at <= NOW).order_by(table.c.due_at)
    return due.limit(sa.bindparam("limit")).with_for_update(key_share=True, skip_locked=True)
