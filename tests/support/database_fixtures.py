from contextlib import aclosing

import pytest

from shared.db.database import Database
from shared.settings import DatabaseSettings
from tests.support.rows import Rows
from tests.support.system import System


@pytest.fixture(scope="module")
def migrated(servers):
    with System(servers) as system:
        yield system


@pytest.fixture
async def database(migrated):
    async with aclosing(Database(DatabaseSettings(database_url=migrated.database_url))) as database:
        await database.fetch("TRUNCATE notifications, states, attempts, events, dead_letters")
        yield database


@pytest.fixture
async def rows(database):
    return Rows(database)
