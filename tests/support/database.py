"""The commands' work on a database, without the second that a new process takes."""

import os
import secrets
from unittest import mock

from yarl import URL

from shared.features.installation.doctor import examine
from shared.features.installation.migrate import migrate_database
from tests.support.servers import query
from tests.support.waiting import run


def execute(url, *statements):
    """Returns the rows of the last, as tuples."""
    return [[tuple(row) for row in run(query(url, statement))] for statement in statements][-1]


def new_role(url, options=""):
    """Its name, and `url` with its login."""
    name = f"role_{secrets.token_hex(4)}"
    execute(url, f"CREATE ROLE {name} LOGIN PASSWORD 'hunter2' {options}")
    return name, str(URL(url).with_user(name).with_password("hunter2"))


def migrate(url):
    with mock.patch.dict(os.environ, TIDINGS_DATABASE_URL=url):
        return migrate_database()


def diagnose(url):
    """What `tidings doctor` says of the database."""

    async def finding():
        return next(iter([each async for each in examine() if each.check == "database"]))

    with mock.patch.dict(os.environ, TIDINGS_DATABASE_URL=url):
        found = run(finding())
    return f"{found.grade}: {found.detail}"
