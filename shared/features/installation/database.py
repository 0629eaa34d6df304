from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from shared.db.database import Database
from shared.settings import DatabaseSettings, load


@asynccontextmanager
async def open_database() -> AsyncIterator[Database]:
    """For a command, which needs it to be there and migrated."""
    async with aclosing(Database(load(DatabaseSettings))) as database:
        await database.check_schema()
        yield database
