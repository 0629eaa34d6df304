"""Which of PostgreSQL's errors are outages, and what is done about the others."""

import asyncio
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from gateway.http.problems import problem_of
from shared.db import database as module
from shared.db.database import persistently
from shared.model.errors import StoreDataError, StoreFaultError, StoreUnavailableError


def raising(sqlstate):
    return f"DO $$ BEGIN RAISE 'the cause' USING ERRCODE = '{sqlstate}'; END $$"


OUTAGES = ["08006", "08P01", "25006", "26000", "40001", "40P01", "53100", "53200", "53300", "55P03", "57014"]
FAULTS = ["0A000", "22012", "23505", "42501", "42601", "42703", "42883", "42P01", "54000", "P0001", "XX001"]


@pytest.mark.parametrize(
    ("sql", "status"),
    [
        *((raising(state), 503) for state in (*OUTAGES, "57P01", "58030", "XX000")),
        ("SELECT pg_terminate_backend(pg_backend_pid())", 503),
        *((raising(state), 500) for state in FAULTS),
        ("SELEC 1", 500),
        ("SELECT $1::int", 500),
    ],
)
async def test_only_an_outage_or_a_conflict_asks_the_caller_to_try_again(database, sql, status):
    with pytest.raises(StoreUnavailableError) as caught:
        await database.fetch(sql)
    assert problem_of(caught.value).status == status
    assert await database.fetch("SELECT 1")


async def test_a_fault_is_logged_once_with_its_statement_and_without_values(database):
    before = database.last_outage
    with capture_logs() as entries:
        for statement in [
            ("SELEC 1",),
            ("SELECT $1::text::int", "ana@example.com"),
            ("SELECT $1::int", "ana"),
        ] * 3:
            with pytest.raises(StoreFaultError) as caught:
                await database.fetch(*statement)
            assert "ana" not in str(caught.value)
    assert [(entry["sqlstate"], entry["statement"]) for entry in entries] == [
        ("42601", "SELEC 1"),
        ("22P02", "SELECT $1::text::int"),
        ("22000", "SELECT $1::int"),
    ]
    assert database.last_outage == before


@pytest.mark.parametrize(
    ("sqlstate", "holds_outcome", "pauses"),
    [
        ("40P01", False, [0.5] * 6),
        ("42501", False, [1, 2, 4, 8, 15, 15]),
        ("23514", True, [1, 2, 4, 8, 15, 15]),
    ],
)
async def test_a_fault_is_repeated_ever_less_often(database, monkeypatch, sqlstate, holds_outcome, pauses):
    slept = []

    async def sleep(seconds):
        slept.append(seconds)

    monkeypatch.setattr(module, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    assert await persistently(
        lambda: database.fetch(raising(sqlstate) if len(slept) < 6 else "SELECT 1"),
        (lambda: None) if holds_outcome else None,
    )
    assert slept == pauses


async def test_refused_values_are_not_repeated(database):
    with pytest.raises(StoreDataError):
        await persistently(lambda: database.fetch(raising("23514")))
