"""TIDINGS_DATABASE_URL in the forms that others print, on real servers with and without TLS."""

import os
import re
from contextlib import aclosing
from urllib.parse import parse_qsl, quote

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from shared.db.database import Database
from shared.db.url import read_database_url
from shared.model.errors import StoreUnavailableError
from shared.settings import DatabaseSettings
from tests.support.database import diagnose, execute, migrate
from tests.support.scratch import scratch_directory
from tests.support.waiting import eventually, run
from tidings.local.postgres import Postgres

PASSWORD = "hunter@2#${b}:[x]"
ENCRYPTED = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


def fetch(url, sql):
    async def ask():
        async with aclosing(Database(DatabaseSettings(database_url=url))) as database:
            return (await database.fetch(sql))[0][0]

    return run(ask())


@pytest.fixture(autouse=True)
def _no_certificates_of_the_developer(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def places(request):
    """Fills in a URL for a server whose certificate, for `localhost`, comes from a private authority."""
    authority = trustme.CA()
    with (
        scratch_directory() as directory,
        Postgres(directory / "db", request.config.option.postgres) as server,
    ):
        authority.cert_pem.write_to_path(roots := directory / "roots.pem")
        key = server.directory / "data" / "server.pem"
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(key)
        key.chmod(0o600)
        os.chown(key, key.parent.stat().st_uid, -1)
        execute(
            server.url,
            f"CREATE ROLE app SUPERUSER LOGIN PASSWORD '{PASSWORD}'",
            *(f"ALTER SYSTEM SET ssl_{name}_file = 'server.pem'" for name in ("cert", "key")),
            "ALTER SYSTEM SET ssl = on",
            "SELECT pg_reload_conf()",
        )
        eventually(lambda: execute(server.url, ENCRYPTED) == [(True,)])
        migrate(server.url)
        where = f"localhost:{server.port}/postgres"
        yield {
            "url": f"postgres://app:{PASSWORD}@{where}",
            "jdbc": f"jdbc:postgresql://{where}?user=app&password={quote(PASSWORD)}",
            "login": f"app:{PASSWORD}",
            "port": server.port,
            "roots": roots,
        }


@pytest.mark.parametrize(
    ("form", "encrypted"),
    [
        ("{url}", True),
        (" PostgreSQL+psycopg2://{login}@127.0.0.1:{port}/postgres?SSLMode=Require& ", True),
        ("{url}?ssl=require", True),
        ("{url}?ssl=true", True),
        ("{url}?ssl=false", False),
        ("{url}?sslmode=no-verify", True),
        ("{url}?sslmode=require&supa=base-pooler.x&workaround=supabase-pooler.vercel", True),
        ("{url}?schema=public&pgbouncer=true&connection_limit=1&pool_timeout=0&socket_timeout=5", True),
        ("{url}?sslmode=verify-full&sslrootcert={roots}&keepalives=1&gssencmode=disable", True),
        ("{url}?channel_binding=require&sslrootcert={roots}&options=-c%20jit%3Doff", True),
        ("postgres://{login}@localhost:{port},127.0.0.1:{port}/postgres", True),
        ("postgres://{login}@/postgres?host=localhost&port={port}", True),
        ("postgres://{login}@localhost/postgres?port={port}", True),
        ("{jdbc}&sslmode=require&ApplicationName=a@b&prepareThreshold=0&currentSchema=public", True),
        ("{jdbc}&ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory", True),
    ],
)
def test_it_connects(places, form, encrypted):
    assert fetch(form.format_map(places), ENCRYPTED) is encrypted


@pytest.mark.parametrize(
    "form",
    [
        "{url}?sslrootcert=system",
        "{url}?sslmode=require&sslrootcert=system",
        "{url}?sslmode=verify-full",
        "{url}?ssl=true&sslmode=verify-full",
        "{url}?sslmode=require&channel_binding=require",
        "{url}?sslmode=require&sslaccept=strict",
        "{jdbc}&ssl=true",
    ],
)
def test_it_verifies_the_authority_and_the_name_with_the_systems_certificates(places, monkeypatch, form):
    url = form.format_map(places)
    with pytest.raises(SystemExit, match=r"not trusted.*TIDINGS_DATABASE_URL.*sslrootcert=FILE"):
        migrate(url)
    monkeypatch.setenv("SSL_CERT_FILE", str(places["roots"]))
    assert fetch(url, ENCRYPTED)
    with pytest.raises(StoreUnavailableError, match="mismatch"):
        fetch(url.replace("localhost", "127.0.0.1"), ENCRYPTED)


@pytest.mark.parametrize(
    ("form", "remedy"),
    [
        ("host=localhost user=app password=hunter2", "must be a URL"),
        ("psql '{url}'", "must be a URL"),
        ("prisma+postgres://localhost/?api_key=hunter2", "must be a URL"),
        ("postgres://app:hunter/2@localhost:{port}/postgres", "percent-encode"),
        ("postgres://localhost:{port}/hunter@localhost/postgres", "percent-encode"),
        ("postgres://localhost:{port}?hunter=2@localhost/postgres", "percent-encode"),
        ("postgres://app:hunter%ff@localhost:{port}/postgres", "%25"),
        ("postgres://app:hunter2@localhost:99999/postgres", "port"),
        ("postgres://app:hunter2@localhost:{port}/postgres", "password authentication failed"),
        ("{url}x", 'database "postgresx" does not exist'),
        ("{url}?sslmod=require", 'unrecognized configuration parameter "sslmod"'),
        ("{url}?sslmode=always", "sslmode must be one of"),
        ("{url}?target_session_attrs=best", "target_session_attrs"),
        ("{url}?ssl=true&sslmode=disable", "sslmode turns TLS off, but ssl asks"),
        ("{url}?sslmode=disable&sslrootcert=system", "remove one"),
        ("{url}?sslmode=verify-ca", "needs sslrootcert=FILE"),
        ("{url}?sslrootcert=absent.pem", "sslrootcert names absent.pem"),
        ("{url}?sslmode=require&sslrootcert=/etc/passwd", "as PEM"),
        ("{url}?sslmode=require&sslcert={roots}", "sslrootcert takes the authority"),
        ("{url}?sslrootcert=system&sslcert={roots}", "sslrootcert takes the authority"),
        ("{url}?sslrootcert=system&sslcrl={roots}", "sslcrl needs"),
        ("{url}?sslidentity=client.p12", "name PEM files"),
        ("{url}?gssencmode=require", "use sslmode"),
    ],
)
def test_what_cannot_work_names_the_setting_and_the_remedy(places, form, remedy):
    url = form.format_map(places)
    with pytest.raises(SystemExit) as caught:
        migrate(url)
    for message in (str(caught.value), diagnose(url)):
        assert "TIDINGS_DATABASE_URL" in message and remedy in message, message
        assert "hunter" not in message and "unavailable" not in message


@pytest.mark.parametrize("query", ["ssl=true", "ssl=require", "ssl", "requiressl=1", "sslrootcert=system"])
def test_asking_for_tls_never_falls_back_on_plain_text(servers, query):
    assert re.match("fault: .*offers no TLS", diagnose(f"{servers.postgres.url}?{query}"))


def test_a_service_stops_on_a_url_that_cannot_work(migrated):
    result = migrated.cli("gateway", database_url=f"{migrated.database_url}?ssl=true")
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "offers no TLS; check TIDINGS_DATABASE_URL" in result.stderr


def test_another_schema_is_created_and_holds_everything(servers):
    plain = servers.new_database()
    execute(plain, "CREATE TABLE events ()")
    with pytest.raises(SystemExit, match=r"already exists.*\?schema=tidings"):
        migrate(plain)
    url = str(URL(plain).with_query(schema="My-App"))
    assert "run `tidings migrate`" in diagnose(url)
    assert migrate(url) == migrate(url)
    assert diagnose(url).startswith("ok")
    schemas = "SELECT schemaname FROM pg_tables WHERE tablename = 'client_keys'"
    assert execute(plain, schemas) == [("My-App",)]


@given(st.text(min_size=1), st.text(st.sampled_from("ab@:#$&=+[]! é"), min_size=1))
def test_a_password_arrives_whole(encoded, bare):
    for password, written in ((encoded, quote(encoded, safe="")), (bare, bare)):
        target = read_database_url(DatabaseSettings(database_url=f"postgres://u:{written}@[::1]:6/d"))
        assert dict(parse_qsl(target.dsn.partition("?")[2])) == {
            "user": "u",
            "password": password,
            "host": "[::1]",
            "port": "6",
            "dbname": "d",
        }
