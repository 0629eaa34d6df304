"""One real PostgreSQL and one real RabbitMQ, handed out as empty databases and virtual hosts."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import asyncpg

from tests.support.waiting import run
from tidings.local import postgres, rabbitmq
from tidings.local.files import scratch_directory

# rabbitmqctl takes a second to start, so one call makes several.
_ADD_VHOSTS = """
[begin
    rabbit_vhost:add(Name, <<"tests">>),
    rabbit_auth_backend_internal:set_permissions(<<"{user}">>, Name, <<".*">>, <<".*">>, <<".*">>, <<"tests">>)
end || Name <- [{names}]].
"""


async def query(url, sql, *arguments):
    connection = await asyncpg.connect(url, statement_cache_size=0)
    try:
        return await connection.fetch(sql, *arguments)
    finally:
        connection.terminate()


class Servers:
    def __init__(self, rabbitmq_version=rabbitmq.DEFAULT_VERSION, postgres_version=postgres.DEFAULT_VERSION):
        self._versions = rabbitmq_version, postgres_version
        self._numbers = itertools.count()
        self._spare_vhosts = []

    def __enter__(self):
        with ExitStack() as stack:
            self.directory = stack.enter_context(scratch_directory())
            self.rabbitmq = rabbitmq.RabbitMQ(self.directory / "rabbitmq", self._versions[0])
            self.postgres = postgres.Postgres(self.directory / "postgres", self._versions[1])
            for server in (self.rabbitmq, self.postgres):
                stack.callback(server.close, patience=0)
                server.install()
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda server: server.start(), (self.rabbitmq, self.postgres)))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def new_database(self):
        name = f"test{next(self._numbers)}"
        run(query(self.postgres.url, f"CREATE DATABASE {name}"))
        return f"{self.postgres.url.rpartition('/')[0]}/{name}"

    def new_vhost(self):
        if not self._spare_vhosts:
            self._spare_vhosts = [f"test{next(self._numbers)}" for _ in range(8)]
            self._add_vhosts(self._spare_vhosts)
        return self.rabbitmq.url + self._spare_vhosts.pop()

    def restore_vhost(self, url):
        """For after the broker's data has been wiped."""
        self._spare_vhosts = []
        self._add_vhosts([url.rpartition("/")[2]])

    def _add_vhosts(self, names):
        listed = ", ".join(f'<<"{name}">>' for name in names)
        self.rabbitmq.ctl("eval", _ADD_VHOSTS.format(user=rabbitmq.USER, names=listed))
