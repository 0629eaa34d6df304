"""One real PostgreSQL and one real RabbitMQ, handed out as databases and virtual hosts."""

import copy
import os
import secrets
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import asyncpg
from yarl import URL

from tests.support.commands import command
from tests.support.local_servers import Postgres, RabbitMQ
from tests.support.scratch import scratch_directory
from tests.support.waiting import run
from tidings.local import postgres, rabbitmq

_RAM = Path("/dev/shm")
_GRANT_ALL = """
rabbit_auth_backend_internal:set_permissions(<<"{user}">>, <<"{vhost}">>, <<".*">>, <<".*">>, <<".*">>, <<"tests">>).
"""
_CLOSE_CONNECTIONS = """
[_ | _] = Connections = rabbit_connection_tracking:list(<<"{vhost}">>),
rabbit_connection_tracking:close_connections(Connections, "a fault", 0).
"""


async def query(url, sql, *arguments):
    connection = await asyncpg.connect(url, statement_cache_size=0)
    try:
        return await connection.fetch(sql, *arguments)
    finally:
        connection.terminate()


class QuickPostgres(Postgres):
    """Not durable, so no test may kill it."""

    def _prepare(self):
        settings = "fsync=off full_page_writes=off wal_level=minimal max_wal_senders=0 autovacuum=off"
        return [*super()._prepare(), *(f"--{each}" for each in settings.split()), "--max_connections=600"]

    def start(self):
        super().start()
        if int(self.version) >= 16:
            # asyncpg spends 10 ms of each login on the usual 4,096 rounds.
            run(self._hash_the_password_once())

    async def _hash_the_password_once(self):
        connection = await asyncpg.connect(self.url)
        await connection.execute(
            f"SET scram_iterations = 1; ALTER ROLE CURRENT_USER PASSWORD '{self._password}'"
        )
        await connection.close()


class QuickRabbitMQ(RabbitMQ):
    """With one scheduler, which is bound to no core, it takes less CPU time from the tests."""

    def _environment(self):
        return super()._environment() | {
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1:1 +SDcpu 1:1",
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
        }


class SharedServer(NamedTuple):
    """Other tests are using it, so there is no way to stop it."""

    url: str


class Servers:
    """Durable and as `tidings dev` runs them, unless `quick`."""

    def __init__(
        self,
        rabbitmq_version=rabbitmq.DEFAULT_VERSION,
        postgres_version=postgres.DEFAULT_VERSION,
        quick=False,
    ):
        self._rabbitmq_version, self._postgres_version, self._quick = (
            rabbitmq_version,
            postgres_version,
            quick,
        )
        self._template = None

    def __enter__(self):
        with ExitStack() as stack:
            self.directory = stack.enter_context(_in_memory() if self._quick else scratch_directory())
            self._add_rabbitmq(stack, QuickRabbitMQ if self._quick else RabbitMQ)
            self._add_postgres(stack, QuickPostgres if self._quick else Postgres)
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda start: start(), (self.rabbitmq.start, self._start_postgres)))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def shared(self):
        """What another process needs to use these servers. It can be pickled."""
        shared = copy.copy(self)
        shared.rabbitmq, shared.postgres = SharedServer(self.rabbitmq.url), SharedServer(self.postgres.url)
        del shared._stack
        return shared

    @contextmanager
    def with_own_postgres(self):
        """For a test that breaks it."""
        with ExitStack() as stack:
            (own := copy.copy(self))._add_postgres(stack, Postgres)
            own._start_postgres()
            yield own

    @contextmanager
    def with_own_rabbitmq(self):
        """For a test that breaks it."""
        with ExitStack() as stack:
            (own := copy.copy(self))._add_rabbitmq(stack, QuickRabbitMQ)
            own.rabbitmq.start()
            try:
                yield own
            except AssertionError:
                lines = own.rabbitmq.log.read_text(errors="replace").splitlines()
                print("Log of RabbitMQ:", *[line for line in lines if "[info]" not in line][-150:], sep="\n")
                raise

    def new_database(self, migrated=False):
        name = _new_name()
        template = self._template if migrated else "template1"
        # Copying files takes less CPU time than logging each page, where a checkpoint costs no fsync.
        strategy = "STRATEGY FILE_COPY" if self._quick and int(self._postgres_version) >= 15 else ""
        run(query(self.postgres.url, f"CREATE DATABASE {name} TEMPLATE {template} {strategy}"))
        return f"{self.postgres.url.rpartition('/')[0]}/{name}"

    def new_vhost(self):
        self.restore_vhost(url := self.rabbitmq.url + _new_name())
        return url

    def restore_vhost(self, url):
        """For after the broker's data has been wiped."""
        self.evaluate_on_broker(f'ok = rabbit_vhost:add(<<"{URL(url).name}">>, <<"tests">>).')
        self.grant_all(rabbitmq.USER, url)

    def grant_all(self, user, url):
        self.evaluate_on_broker(_GRANT_ALL.format(user=user, vhost=URL(url).name))

    def close_connections(self, url):
        """As `rabbitmqctl close_all_connections --vhost`."""
        self.evaluate_on_broker(_CLOSE_CONNECTIONS.format(vhost=URL(url).name))

    def evaluate_on_broker(self, erlang):
        """As `rabbitmqctl eval`, which takes a second to start."""
        words, options = self._erl_call
        words = [*words, "-h", _new_name()]  # two callers of one name cannot both connect
        result = subprocess.run(
            words, input=f"{erlang}\n", capture_output=True, text=True, timeout=60, **options
        )
        assert result.stdout.startswith("{ok,"), result.stdout + result.stderr

    def _add_rabbitmq(self, stack, kind):
        self.rabbitmq = server = self._installed(stack, kind, self._rabbitmq_version)
        words = [server.prefix / "lib/erlang/bin/erl_call", "-sname", server.node, "-e"]
        self._erl_call = words, server._process_options()

    def _add_postgres(self, stack, kind):
        self.postgres = self._installed(stack, kind, self._postgres_version)

    def _installed(self, stack, kind, version):
        server = kind(self.directory / f"{kind.package}-{_new_name()}", version)
        stack.callback(server.close, 0)
        server.install()
        return server

    def _start_postgres(self):
        self.postgres.start()
        url = self.new_database()
        environment = os.environ | {"TIDINGS_DATABASE_URL": url}
        result = subprocess.run(
            command("migrate", "--only", "db"),
            env=environment,
            cwd=self.directory,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        self._template = url.rpartition("/")[2]


@contextmanager
def _in_memory():
    """A scratch directory, in RAM if there is room. What it holds survives a server's kill all the same."""
    if not _RAM.is_dir() or shutil.disk_usage(_RAM).free < 8 << 30:
        with scratch_directory() as directory:
            yield directory
        return
    with tempfile.TemporaryDirectory(prefix="tidings-", dir=_RAM) as name:
        Path(name).chmod(0o711)  # under root, PostgreSQL runs as another user
        yield Path(name)


def _new_name():
    return f"test{secrets.token_hex(4)}"
