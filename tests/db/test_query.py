"""Core statements on asyncpg."""

import pytest
import sqlalchemy as sa

from shared.db.query import Query, unnest
from shared.db.schema import events
from shared.model.keys import new_key

TEXT = "it's $1, 100% :text"


async def test_a_query_has_its_constants_in_the_sql_and_its_values_apart(database):
    query = Query(sa.select(sa.bindparam("text", type_=sa.Text)).limit(1))
    assert query.sql.split()[-2:] == ["LIMIT", "1"]
    assert await database.run(query, text=TEXT) == [(TEXT,)]
    with pytest.raises(KeyError, match="text"):
        await database.run(query)


async def test_a_statement_for_one_call_has_no_value_in_the_sql(database):
    statement = sa.select(sa.literal(TEXT)).where(sa.literal(TEXT).in_([TEXT, "other"]))
    assert "100%" not in Query(statement, is_constant=False).sql
    assert await database.run(statement) == [(TEXT,)]


async def test_rows_travel_as_arrays_and_return_with_keys_as_text_and_json_parsed(database):
    query, key = Query(unnest("rows", events.c.key, events.c.detail).select()), new_key()
    assert await database.run(query, rows=[(key, '{"a": 1}'), (None, None)]) == [
        (key, {"a": 1}),
        (None, None),
    ]
    assert await database.run(query, rows=[]) == []
