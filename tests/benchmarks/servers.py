"""One RabbitMQ and one PostgreSQL for the whole race, and a clean corner of each for every run."""

import tempfile
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg

from tests.support.local_servers import RabbitMQ
from tidings.local.postgres import Postgres
from tidings.local.rabbitmq import USER

NAME = "benchmark"


class Servers:
    def __init__(self, postgres, rabbitmq):
        self.postgres = postgres
        self.rabbitmq = rabbitmq
        self.pids = {"PostgreSQL": postgres.process.popen.pid, "RabbitMQ": rabbitmq.process.popen.pid}

    async def versions(self):
        return {
            "RabbitMQ": self.rabbitmq.ctl("version").strip(),
            "PostgreSQL": await self._sql("show server_version"),
        }

    @asynccontextmanager
    async def fresh(self):
        """Yields the settings of a new database and vhost, and removes both afterwards."""
        await self._sql(f"create database {NAME}")
        self.rabbitmq.ctl("add_vhost", NAME)
        self.rabbitmq.ctl("set_permissions", "--vhost", NAME, USER, ".*", ".*", ".*")
        urls = {"DATABASE_URL": self.postgres.url, "AMQP_URL": self.rabbitmq.url}
        try:
            yield {name: urlsplit(url)._replace(path=f"/{NAME}").geturl() for name, url in urls.items()}
        finally:
            self.rabbitmq.ctl("delete_vhost", NAME)
            await self._sql(f"drop database {NAME} with (force)")

    async def _sql(self, statement):
        connection = await asyncpg.connect(self.postgres.url)
        try:
            return await connection.fetchval(statement)
        finally:
            await connection.close()


@contextmanager
def running_servers():
    with tempfile.TemporaryDirectory(prefix="tidings-benchmark-") as name:
        directory = Path(name)
        directory.chmod(0o711)  # under root, PostgreSQL runs as another user
        with Postgres(directory / "postgres") as postgres, RabbitMQ(directory / "rabbitmq") as rabbitmq:
            yield Servers(postgres, rabbitmq)
