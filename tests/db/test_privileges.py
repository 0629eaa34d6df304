"""Our tables are closed to every role but their owner's, whatever the default privileges are."""

import re
import shutil
from pathlib import Path

import asyncpg
import pytest

from shared.db.schema import REVISION
from tests.support.database import diagnose, execute, migrate, new_role
from tests.support.waiting import run

OPEN_TO = """
SELECT relname::text FROM pg_class WHERE relnamespace = 'public'::regnamespace AND CASE
    WHEN relkind = 'S' THEN has_sequence_privilege('{0}', oid, 'USAGE, SELECT, UPDATE')
    WHEN relkind IN ('r', 'p', 'v', 'm') THEN has_table_privilege('{0}', oid, 'DELETE, TRUNCATE, TRIGGER')
        OR has_any_column_privilege('{0}', oid, 'SELECT, INSERT, UPDATE, REFERENCES')
END
UNION SELECT proname::text FROM pg_proc
WHERE pronamespace = 'public'::regnamespace AND has_function_privilege('{0}', oid, 'EXECUTE')
"""


class Hosted:
    """A database as Supabase sets it up: the owner is no superuser, and all that it creates is open to others."""

    def __init__(self, url):
        self.admin_url = url
        self.owner, self.url = new_role(url)
        self.others = [new_role(url, options)[0] for options in ("NOINHERIT", "NOINHERIT BYPASSRLS")]
        execute(url, f"GRANT ALL ON SCHEMA public TO {self.owner}")
        for kind in ("TABLES", "SEQUENCES", "FUNCTIONS"):
            grant = f"GRANT ALL ON {kind} TO {', '.join(self.others)}"
            execute(self.url, f"ALTER DEFAULT PRIVILEGES IN SCHEMA public {grant}")

    def open_objects(self):
        return {name for role in self.others for (name,) in execute(self.url, OPEN_TO.format(role))}


@pytest.fixture
def hosted(servers):
    return Hosted(servers.new_database())


def test_every_migration_closes_ours_and_leaves_the_rest(hosted):
    theirs = {"theirs", "theirs_id_seq", "their_function"}
    execute(
        hosted.url, "CREATE TABLE theirs (id serial)", "CREATE FUNCTION their_function() RETURNS int RETURN 1"
    )
    assert (
        migrate(hosted.url) == f"{REVISION}; its tables are now closed to {', '.join(sorted(hosted.others))}"
    )
    assert hosted.open_objects() == theirs
    assert (migrate(hosted.url), diagnose(hosted.url)[:2]) == (REVISION, "ok")

    first, second = hosted.others
    execute(
        hosted.url,
        f"GRANT ALL ON clients TO {first} WITH GRANT OPTION",
        f"GRANT SELECT (key_hash) ON client_keys TO {second}",
        "GRANT SELECT ON notifications, events_id_seq TO PUBLIC",
    )
    execute(hosted.admin_url, f"DO $$ BEGIN SET ROLE {first}; GRANT SELECT ON clients TO {second}; END $$")
    assert re.match("warning: the tables are open to PUBLIC, .*`tidings migrate`", diagnose(hosted.url))
    migrate(hosted.url)
    assert hosted.open_objects() == theirs


def test_the_script_of_plain_alembic_closes_them_too(hosted, migrated):
    shutil.copy(Path(__file__).parents[2] / "pyproject.toml", migrated.directory)
    script = migrated.cli("upgrade", "head", "--sql", module="alembic").stdout
    run_script(hosted.url, script)
    assert (hosted.open_objects(), diagnose(hosted.url)[:2]) == (set(), "ok")


def run_script(url, script):
    async def apply():
        connection = await asyncpg.connect(url)
        await connection.execute(script)
        await connection.close()

    run(apply())


def test_a_second_role_learns_how_to_get_access_that_lasts(hosted):
    migrate(hosted.url)
    runner, url = new_role(hosted.admin_url)
    execute(hosted.url, f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {runner}")
    with pytest.raises(SystemExit, match=f"only {hosted.owner} can close.*GRANT owner TO role"):
        migrate(url)
    execute(hosted.url, f"REVOKE DELETE ON templates FROM {runner}")
    assert re.match("fault: this role cannot read and write templates; .*GRANT owner TO role", diagnose(url))

    assert runner in migrate(hosted.url)
    assert re.match("fault: .*permission denied.*TIDINGS_DATABASE_URL.*GRANT owner TO role", diagnose(url))
    execute(hosted.admin_url, f"GRANT {hosted.owner} TO {runner}")
    assert (migrate(hosted.url), migrate(url), diagnose(url)[:2]) == (REVISION, REVISION, "ok")
