"""Connections to PostgreSQL. Every statement commits by itself, so a frozen process holds no locks."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from operator import methodcaller
from typing import Any

import asyncpg
from sqlalchemy import ClauseElement, column, select, table

from shared.db.failure_tracker import FailureTracker
from shared.db.failures import (
    DRIVER_ERRORS,
    NOT_MIGRATED,
    RefusedConnectionError,
    connection_failure,
    statement_failure,
)
from shared.db.query import Query
from shared.db.schema import REVISION
from shared.db.url import DatabaseUrl, read_database_url
from shared.model.errors import SetupError, StoreDataError, StoreFaultError, StoreUnavailableError
from shared.model.keys import BEFORE_ALL_KEYS
from shared.settings import DatabaseSettings, load

#: Short enough for the gateway to answer 503 within 5 s when PostgreSQL is frozen.
STATEMENT_TIMEOUT = 4.0
LONG_TIMEOUT = 60.0
RETRY_PAUSE = 0.5
_MAX_FAULT_PAUSE = 15.0
_GRACE_AFTER_OUTAGE = 2.0

#: A plan cached while a table was tiny would go on scanning it after a burst has filled it.
_PLANNER_SETTINGS = "SET enable_seqscan = off; SET jit = off"
#: The server ends the transaction if this process freezes in it.
_BEGIN = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '5s'"
_REVISION = Query(select(table("alembic_version", column("version_num"))))


async def persistently[Result](
    call: Callable[[], Awaitable[Result]], on_outage: Callable[[], object] | None = None
) -> Result:
    """Repeats `call` until it succeeds. It may already have been committed, so it must be repeatable.

    A fault is waited out too, with growing pauses: it affects every message, so none should spend a try on it.
    Refused values are raised, unless the caller gives `on_outage`. That one holds the outcome of a send, which
    would be repeated if the outcome were dropped.
    """
    pause = RETRY_PAUSE
    while True:
        try:
            return await call()
        except StoreUnavailableError as error:
            if on_outage:
                on_outage()
            elif isinstance(error, StoreDataError):
                raise
            pause = min(2 * pause, _MAX_FAULT_PAUSE) if isinstance(error, StoreFaultError) else RETRY_PAUSE
        await asyncio.sleep(pause)


async def connect(url: DatabaseUrl, **options: Any) -> Any:
    try:
        return await asyncpg.connect(url.dsn, ssl=url.tls, **options)
    except (*DRIVER_ERRORS, ValueError) as error:
        raise connection_failure(error) from error


class Database:
    def __init__(self, settings: DatabaseSettings) -> None:
        self.batch_size = settings.batch_size
        self.failures = FailureTracker()
        self._url = read_database_url(settings)
        self._pool_size = settings.db_pool_size
        self._pool: asyncpg.Pool | None = None
        self._opening = asyncio.Lock()

    @property
    def last_outage(self) -> float:
        """When leases last could not be renewed, as far as this process can tell."""
        return time.monotonic() if self.failures.stops_leases else self.failures.last_seen

    @property
    def is_recovering(self) -> bool:
        """After an outage every lease has run out at once. Their holders get a moment to commit or renew."""
        return time.monotonic() - self.last_outage < _GRACE_AFTER_OUTAGE

    async def fetch(
        self, sql: str, *arguments: Any, timeout: float = STATEMENT_TIMEOUT, roll_back: bool = False
    ) -> list[Any]:
        try:
            async with asyncio.timeout(timeout):
                pool = self._pool or await self._open()
                connection = await pool.acquire()
                try:
                    if roll_back:
                        rows = await _fetch_and_roll_back(connection, sql, arguments)
                    else:
                        rows = await connection.fetch(sql, *arguments)
                except asyncio.CancelledError, asyncpg.ReadOnlySQLTransactionError:
                    # Returning it to the pool would wait for a server that may be frozen. And a read-only
                    # session stays so, even when its address leads to a writable server again.
                    connection.terminate()
                    raise
                finally:
                    await pool.release(connection)
        except StoreUnavailableError as failure:
            self.failures.failed(sql, failure)
            raise
        except DRIVER_ERRORS as error:
            classified = statement_failure(error)
            self.failures.failed(sql, classified, error)
            raise classified from error
        self.failures.succeeded(sql, is_trial=roll_back)
        return rows

    async def run(
        self, statement: Query | ClauseElement, timeout: float = STATEMENT_TIMEOUT, **values: Any
    ) -> list[Any]:
        """`values` are for the `bindparam`s of a Query. Any other statement is compiled for this one call."""
        query = statement if isinstance(statement, Query) else Query(statement, is_constant=False)
        return list(map(query.read, await self.fetch(query.sql, *query.arguments(values), timeout=timeout)))

    async def in_pages(self, sql: str, *arguments: Any) -> int:
        """Works through many rows in short commits, and counts those that were chosen.

        `sql` takes the last key seen and a page size, then `arguments`, and returns (key, chosen) for each row.
        """
        total, after = 0, BEFORE_ALL_KEYS
        while rows := await self.fetch(sql, after, self.batch_size, *arguments, timeout=LONG_TIMEOUT):
            total += sum(chosen for _, chosen in rows)
            after = max(key for key, _ in rows)
        return total

    async def check_schema(self) -> None:
        """Raises SetupError if waiting will not help. A newer schema passes, for rolling upgrades."""
        try:
            rows = await self.run(_REVISION)
        except (RefusedConnectionError, StoreFaultError) as error:
            raise SetupError(str(error)) from None
        if not rows or rows[0][0] < REVISION:
            raise SetupError(NOT_MIGRATED)

    async def aclose(self) -> None:
        if self._pool:
            self._pool.terminate()

    async def _open(self) -> asyncpg.Pool:
        async with self._opening:
            if self._pool is None:
                direct = await _reaches_server_directly(self._url)
                self._pool = await asyncpg.create_pool(
                    connect=lambda *_, **options: connect(self._url, **options),
                    min_size=0,
                    max_size=self._pool_size,
                    statement_cache_size=100 if direct else 0,
                    init=methodcaller("execute", _PLANNER_SETTINGS) if direct else None,
                    reset=_keep_session,
                )
            return self._pool


@asynccontextmanager
async def open_database() -> AsyncIterator[Database]:
    """For a command, which needs it to be there and migrated."""
    async with aclosing(Database(load(DatabaseSettings))) as database:
        await database.check_schema()
        yield database


class Store:
    """The queries of one feature."""

    def __init__(self, database: Database) -> None:
        self._database = database


async def _fetch_and_roll_back(connection: Any, sql: str, arguments: tuple[Any, ...]) -> list[Any]:
    await connection.execute(_BEGIN)
    try:
        rows: list[Any] = await connection.fetch(sql, *arguments)
    except DRIVER_ERRORS:
        with suppress(*DRIVER_ERRORS):
            await connection.execute("ROLLBACK")
        raise
    await connection.execute("ROLLBACK")
    return rows


async def _reaches_server_directly(url: DatabaseUrl) -> bool:
    """A pooler such as PgBouncer invents the process id, and keeps no session for statements or settings."""
    connection = await connect(url, statement_cache_size=0)
    try:
        return bool(await connection.fetchval("SELECT pg_backend_pid()") == connection.get_server_pid())
    finally:
        connection.terminate()


async def _keep_session(connection: Any) -> None:
    """Replaces asyncpg's reset, which costs a round trip after every statement."""
