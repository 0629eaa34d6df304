"""Runs the Alembic migrations, for `tidings migrate` and for plain `alembic` alike."""

import asyncio
from collections.abc import Callable
from importlib.resources import files

from alembic import command, context
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, NullPool, func, select, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.schema import CreateSchema

from shared.db.database import connect
from shared.db.failures import (
    DRIVER_ERRORS,
    GRANT_CURE,
    RefusedConnectionError,
    sqlstate,
    statement_failure,
)
from shared.db.privileges import CLOSE_TO_OTHERS, ROLES_WITH_ACCESS
from shared.db.schema import metadata
from shared.db.url import DatabaseUrl, quoted, read_database_url
from shared.model.errors import SetupError, StoreUnavailableError
from shared.settings import DatabaseSettings

_MIGRATION_LOCK = 0x7469_6469_6E67  # any number that every migrating process agrees on
_REMEDIES = {
    "42501": f"; {GRANT_CURE}. The first migration needs CREATE on the schema",
    "3F000": "; create the schema in the role's search path and grant it USAGE and CREATE, or add ?schema=NAME",
    "42P07": "; give Tidings a schema of its own by adding ?schema=tidings to TIDINGS_DATABASE_URL",
    "25006": "; point TIDINGS_DATABASE_URL at a server that is writable",
}


def upgrade() -> list[str]:
    """Returns the roles that had access to the tables, and have lost it."""
    config = Config()
    config.set_main_option("script_location", str(files("migrations")).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise SetupError(f"{error}; the database belongs to a newer Tidings or another program") from None
    return list(config.attributes["closed_to"])


def run_migrations(load_settings: Callable[[], DatabaseSettings]) -> None:
    """The body of Alembic's `env.py`. Writing the SQL offline needs no settings."""
    if context.is_offline_mode():
        context.configure(dialect_name="postgresql", target_metadata=metadata, literal_binds=True)
        with context.begin_transaction():
            context.run_migrations()
            context.execute(CLOSE_TO_OTHERS)
    else:
        asyncio.run(_connect_and_run(read_database_url(load_settings())))


async def _connect_and_run(url: DatabaseUrl) -> None:
    # SQLAlchemy would hand `sslmode` to asyncpg as a keyword, which it refuses.
    engine = create_async_engine(
        "postgresql+asyncpg://",
        async_creator=lambda: connect(url, timeout=15, statement_cache_size=0),
        poolclass=NullPool,
    )
    try:
        async with engine.begin() as connection:
            await connection.run_sync(_run, url.schema)
    except DBAPIError as error:
        remedy = _REMEDIES.get(sqlstate(error.orig or error), "")
        raise SetupError(f"the migration failed and changed nothing: {error.orig}{remedy}") from None
    except RefusedConnectionError as error:
        raise SetupError(str(error)) from None
    except StoreUnavailableError as error:
        raise SetupError(f"{error}; check TIDINGS_DATABASE_URL") from None
    except DRIVER_ERRORS as error:
        raise SetupError(str(statement_failure(error))) from None


def _run(connection: Connection, schema: str | None) -> None:
    connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
    if schema:
        _enter(connection, schema)
    context.configure(connection=connection, target_metadata=metadata)
    context.run_migrations()
    # In the same transaction, so that a new table is never open.
    context.config.attributes["closed_to"] = connection.scalars(text(ROLES_WITH_ACCESS)).all()
    connection.execute(text(CLOSE_TO_OTHERS))


def _enter(connection: Connection, schema: str) -> None:
    # IF NOT EXISTS would need the right to create one even if it is there.
    if not connection.scalar(select(func.to_regnamespace(quoted(schema)).is_not(None))):
        connection.execute(CreateSchema(schema))
    if connection.scalar(select(func.current_schema())) != schema:
        raise SetupError(
            f"the schema {schema} in TIDINGS_DATABASE_URL is not in effect; grant the role USAGE on it, and"
            " behind a pooler name it with `ALTER ROLE … SET search_path`"
        )
