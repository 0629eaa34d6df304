"""Runs the Alembic migrations, for `tidings migrate` and for plain `alembic` alike."""

import asyncio
from importlib.resources import files

import asyncpg
from alembic import command, context
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, NullPool, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import create_async_engine

from shared.model.errors import SetupError
from shared.settings import DatabaseSettings, load
from shared.store.database import CONNECTION_ERRORS, connection_string, describe
from shared.store.schema import metadata

_MIGRATION_LOCK = 0x7469_6469_6E67  # any number that every migrating process agrees on


def upgrade() -> None:
    config = Config()
    config.set_main_option("script_location", str(files("migrations")).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise SetupError(f"{error}; the database belongs to a newer Tidings or another program") from None


def run_migrations() -> None:
    """The body of Alembic's `env.py`."""
    if context.is_offline_mode():
        context.configure(dialect_name="postgresql", target_metadata=metadata, literal_binds=True)
        with context.begin_transaction():
            context.run_migrations()
    else:
        asyncio.run(_connect_and_run(connection_string(load(DatabaseSettings))))


async def _connect_and_run(dsn: str) -> None:
    # SQLAlchemy would hand `sslmode` to asyncpg as a keyword, which it refuses.
    engine = create_async_engine(
        "postgresql+asyncpg://",
        async_creator=lambda: asyncpg.connect(dsn, timeout=15, statement_cache_size=0),
        poolclass=NullPool,
    )
    try:
        async with engine.begin() as connection:
            await connection.run_sync(_run)
    except DBAPIError as error:
        raise SetupError(f"the migration failed and changed nothing: {error.orig}") from None
    except CONNECTION_ERRORS as error:
        raise SetupError(f"{describe(error)}; check TIDINGS_DATABASE_URL") from None


def _run(connection: Connection) -> None:
    connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
    context.configure(connection=connection, target_metadata=metadata)
    context.run_migrations()
