"""Connections to PostgreSQL. Every statement commits by itself, so a frozen process holds no locks."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

import asyncpg
from sqlalchemy import ClauseElement
from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg

from shared.model.errors import SetupError, StoreUnavailableError
from shared.model.keys import BEFORE_ALL_KEYS
from shared.settings import DatabaseSettings, load
from shared.store.schema import REVISION
from shared.telemetry.logs import get_logger

#: Short enough for the gateway to answer 503 within 5 s when PostgreSQL is frozen.
STATEMENT_TIMEOUT = 4.0
LONG_TIMEOUT = 60.0
RETRY_PAUSE = 0.5
NOT_MIGRATED = "the database schema is missing or out of date; run `tidings migrate`"

#: Hosting providers print these, but asyncpg would pass them to the server as settings.
_CLIENT_ONLY_PARAMETERS = {"channel_binding", "connect_timeout", "connection_limit", "pgbouncer", "supa"}
#: A plan cached while a table was tiny would go on scanning it after a burst has filled it.
_PLANNER_SETTINGS = "SET enable_seqscan = off; SET jit = off"

BAD_DATA = (asyncpg.DataError, asyncpg.IntegrityConstraintViolationError, asyncpg.ProgramLimitExceededError)
CONNECTION_ERRORS = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
_REFUSALS = (
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.exceptions.ClientConfigurationError,
)
_DIALECT = PGDialect_asyncpg()  # type: ignore[no-untyped-call]

log = get_logger("HealthCheck")
_Result = TypeVar("_Result")


def connection_string(settings: DatabaseSettings) -> str:
    url = urlsplit(settings.database_url.get_secret_value())
    query = urlencode([pair for pair in parse_qsl(url.query) if pair[0] not in _CLIENT_ONLY_PARAMETERS])
    return f"postgresql://{url.netloc}{url.path}?{query}"


def describe(error: BaseException) -> str:
    if isinstance(error, asyncpg.UndefinedTableError | asyncpg.UndefinedColumnError):
        return NOT_MIGRATED
    if isinstance(error, TimeoutError):
        return "PostgreSQL did not answer in time"
    # Later lines may quote a row.
    first_line = str(error).partition("\n")[0]
    return f"PostgreSQL is unavailable: {first_line or type(error).__name__}"


async def persistently(
    call: Callable[[], Awaitable[_Result]], on_outage: Callable[[], object] | None = None
) -> _Result:
    """Repeats `call` until PostgreSQL answers. It may already have been committed, so it must be repeatable."""
    while True:
        try:
            return await call()
        except StoreUnavailableError:
            if on_outage:
                on_outage()
            await asyncio.sleep(RETRY_PAUSE)


class Database:
    def __init__(self, settings: DatabaseSettings) -> None:
        self.batch_size = settings.batch_size
        #: When a statement last failed, or when the first one after that succeeded.
        self.last_trouble = float("-inf")
        self._settings = settings
        self._pool: asyncpg.Pool | None = None
        self._opening = asyncio.Lock()
        self._healthy = True

    async def fetch(self, sql: str, *arguments: Any, timeout: float = STATEMENT_TIMEOUT) -> list[Any]:
        try:
            async with asyncio.timeout(timeout):
                pool = self._pool or await self._open()
                connection = await pool.acquire()
                try:
                    rows = await connection.fetch(sql, *arguments)
                except asyncio.CancelledError:
                    # Returning it to the pool would wait for a server that may be frozen.
                    connection.terminate()
                    raise
                finally:
                    await pool.release(connection)
        except BAD_DATA:
            raise
        except CONNECTION_ERRORS as error:
            self.last_trouble = time.monotonic()
            if self._healthy:
                log.error("Lost the database", cause=describe(error))
            self._healthy = False
            raise StoreUnavailableError(describe(error)) from error
        if not self._healthy:
            log.info("The database is back")
            self.last_trouble = time.monotonic()
            self._healthy = True
        return rows

    async def run(self, statement: ClauseElement, timeout: float = STATEMENT_TIMEOUT) -> list[Any]:
        compiled: Any = statement.compile(dialect=_DIALECT, compile_kwargs={"render_postcompile": True})
        arguments = [compiled.params[name] for name in compiled.positiontup]
        return await self.fetch(str(compiled), *arguments, timeout=timeout)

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
            rows = await self.fetch("SELECT version_num FROM alembic_version")
        except StoreUnavailableError as error:
            if isinstance(error.__cause__, _REFUSALS):
                raise SetupError(f"{error}; check TIDINGS_DATABASE_URL") from None
            if not isinstance(error.__cause__, asyncpg.UndefinedTableError):
                raise
            rows = []
        if not rows or rows[0][0] < REVISION:
            raise SetupError(NOT_MIGRATED)

    async def aclose(self) -> None:
        if self._pool:
            self._pool.terminate()

    async def _open(self) -> asyncpg.Pool:
        async with self._opening:
            if self._pool is None:
                dsn = connection_string(self._settings)
                direct = await _reaches_server_directly(dsn)
                self._pool = await asyncpg.create_pool(
                    dsn,
                    min_size=0,
                    max_size=self._settings.db_pool_size,
                    statement_cache_size=100 if direct else 0,
                    init=_tune_planner if direct else None,
                    reset=_keep_session,
                )
            return self._pool


@asynccontextmanager
async def open_database() -> AsyncIterator[Database]:
    """For a command, which needs it to be there and migrated."""
    async with aclosing(Database(load(DatabaseSettings))) as database:
        await database.check_schema()
        yield database


async def _reaches_server_directly(dsn: str) -> bool:
    """A pooler such as PgBouncer invents the process id, and keeps no session for statements or settings."""
    connection = await asyncpg.connect(dsn, statement_cache_size=0)
    try:
        return bool(await connection.fetchval("SELECT pg_backend_pid()") == connection.get_server_pid())
    finally:
        connection.terminate()


async def _tune_planner(connection: Any) -> None:
    await connection.execute(_PLANNER_SETTINGS)


async def _keep_session(connection: Any) -> None:
    """Replaces asyncpg's reset, which costs a round trip after every statement."""
