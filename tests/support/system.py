"""Tidings' real processes on a database and a virtual host of their own."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import ClassVar
from unittest import mock
from urllib.parse import quote

import aiohttp
import asyncpg
import httpx

from shared.features.installation.migrate import migrate_broker, migrate_database
from tests.support.commands import Command, command
from tests.support.queues import Queues
from tests.support.waiting import eventually, run
from tidings.local.ports import Port

API_KEY = "the-operators-key"
SECRET_KEY = "the-root-of-signatures"
_CONNECTION_LOST = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.PostgresConnectionError,
    asyncpg.AdminShutdownError,
)


def notification(*contacts, **fields):
    return {"id": uuid.uuid4().hex, "contacts": list(contacts), "message": "Hello", **fields}


class Service:
    """A gateway or a worker. After it ends, `start` brings it back on the same port."""

    def __init__(self, system, arguments, settings, module="tidings"):
        self._port = Port()
        self.name = f"{arguments[0]}-{len(system.services)}"
        self.url = f"http://127.0.0.1:{self._port.number}"
        self.log = system.directory / f"{self.name}.log"
        self._arguments = [*arguments, "--port", str(self._port.number)]
        self._program = {"python": system.python, "module": module}
        self._system, self._settings = system, settings
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.process = Command(
                *self._arguments,
                **self._program,
                env=self._system.environment(**self._settings),
                cwd=self._system.directory,
                stdout=log,
                stderr=log,
            )
        return self

    def health(self):
        try:
            return self._system.api.get(f"{self.url}/health/ready").json()
        except httpx.TransportError:
            return {"status": "unreachable"}

    def ready(self):
        eventually(lambda: not self.running or self.health()["status"] == "ok")
        assert self.running, self.log_tail()
        return self

    @property
    def running(self):
        return self.process.poll() is None

    def send_signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.send_signal(signal.SIGTERM)
        return self.process.wait(30)

    def entries(self):
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    def log_tail(self):
        return "\n".join(
            [line for line in self.log.read_text().splitlines() if "Settled a batch" not in line][-25:]
        )

    def metrics(self):
        lines = self._system.api.get(f"{self.url}/metrics").raise_for_status().text.splitlines()
        return {
            name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")
        }


class System:
    open_systems: ClassVar[list] = []
    #: What its processes run. The upgrade test points these at a released version.
    python, checkout = sys.executable, Path(__file__).parents[2]

    def __init__(self, servers, *, migrated=True, **settings):
        self.servers = servers
        self.settings = {
            "api_key": API_KEY,
            "secret_key": SECRET_KEY,
            "allowed_networks": "127.0.0.0/8",
            **settings,
        }
        self.database_url = settings.get("database_url") or servers.new_database(migrated)
        amqp_url = settings.get("amqp_url") or servers.new_vhost()
        self.settings |= {"database_url": self.database_url, "amqp_url": amqp_url}
        self.queues = Queues(amqp_url.split(",")[0])
        self.directory = Path(tempfile.mkdtemp(dir=servers.directory))
        self.services = []
        self.api = httpx.Client(headers={"Authorization": f"Bearer {API_KEY}"}, timeout=30, verify=False)
        self._queue_names = []
        self._idle_connections = []
        if migrated:
            self.migrate(database="database_url" in settings)

    def __enter__(self):
        self.open_systems.append(self)
        return self

    def __exit__(self, failure, *_):
        self.open_systems.remove(self)
        for service in self.services:
            service.kill()
            if failure:
                print(f"Log of {service.name}:\n{service.log_tail()}")
        self.api.close()
        run(self._disconnect())
        self.queues.close()
        self.queues.delete(*self._queue_names)

    def environment(self, **overrides):
        """A lower-case name is a Tidings setting; None unsets one."""
        given = {
            f"TIDINGS_{name.upper()}" if name.islower() else name: value
            for name, value in (self.settings | overrides).items()
        }
        return {
            **os.environ,
            "PYTHONPATH": str(self.checkout),
            **{name: str(value) for name, value in given.items() if value is not None},
        }

    def migrate(self, database=True):
        """What `tidings migrate` does, without the second that a new process takes."""
        with mock.patch.dict(os.environ, self.environment()), ThreadPoolExecutor() as pool:
            if database:
                pool.submit(migrate_database).result()
            self._queue_names = pool.submit(migrate_broker).result()

    def cli(self, *arguments, stdin="", module="tidings", **overrides):
        return subprocess.run(
            command(*arguments, module=module, python=self.python),
            env=self.environment(**overrides),
            cwd=self.directory,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def launch(self, *arguments, module="tidings", **settings):
        """Starts a process without waiting for it. The first gateway is the one that `api` calls."""
        service = Service(self, arguments, settings, module)
        self.services.append(service)
        if arguments[0] == "gateway" and not hasattr(self, "gateway"):
            self.gateway, self.api.base_url = service, service.url
        return service

    def start(self, workers=1):
        self.launch("gateway")
        self.workers = [self.launch("worker") for _ in range(workers)]
        for service in self.services:
            service.ready()
        return self

    def post(self, body, **options):
        return self.api.post("/notifications", json=body, **options)

    def new_client(self, name):
        """Its `headers`, for `post`, `send` and `send_many`."""
        key = self.cli("clients", "add", name).stdout.strip()
        return {"Authorization": f"Bearer {key}"}

    def send(self, *contacts, headers=None, **fields):
        """Posts a notification that must be accepted, and returns its id."""
        reply = self.post(notification(*contacts, **fields), headers=headers)
        assert reply.status_code in (200, 202), reply.text
        return reply.json()["id"]

    def send_many(self, contact, count, headers=None, **fields):
        """Posts in arrays, and returns the ids."""
        items = [notification(contact, **fields) for _ in range(count)]
        for start in range(0, count, 500):
            reply = self.post(items[start : start + 500], headers=headers)
            assert reply.status_code == 202, reply.text[:1000]
        return [item["id"] for item in items]

    def post_at_once(self, bodies, urls=None):
        """Each on a connection of its own, taking the gateways in turn. Returns (code, reply) for each."""
        urls = urls or [self.gateway.url]

        async def post(session, number, body):
            async with session.post(f"{urls[number % len(urls)]}/notifications", json=body) as reply:
                return reply.status, await reply.json(content_type=None)

        async def post_all():
            connector = aiohttp.TCPConnector(limit=0)
            headers = {"Authorization": f"Bearer {API_KEY}"}
            async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
                return await asyncio.gather(*(post(session, *numbered) for numbered in enumerate(bodies)))

        return run(post_all())

    def get(self, notification_id):
        return self.api.get(f"/notifications/{quote(notification_id, safe='')}").json()

    def wait_for(self, notification_id, status, timeout=45):
        eventually(lambda: self.get(notification_id).get("status") == status, timeout)
        return self.get(notification_id)

    def sql(self, statement, *arguments):
        return run(self._fetch(statement, *arguments))

    async def _fetch(self, statement, *arguments):
        """Keeps the connection, as tests poll. One that a fault has closed is replaced."""
        while self._idle_connections:
            with suppress(*_CONNECTION_LOST):
                return await self._fetch_on(self._idle_connections.pop(), statement, arguments)
        connection = await asyncpg.connect(self.database_url, statement_cache_size=0)
        return await self._fetch_on(connection, statement, arguments)

    async def _fetch_on(self, connection, statement, arguments):
        try:
            rows = await connection.fetch(statement, *arguments)
        except BaseException:
            connection.terminate()
            raise
        self._idle_connections.append(connection)
        return rows

    async def _disconnect(self):
        while self._idle_connections:
            self._idle_connections.pop().terminate()

    def count(self, rows, *arguments):
        return self.sql(f"SELECT count(*) FROM {rows}", *arguments)[0][0]

    def row(self, notification_id):
        return self.sql("SELECT * FROM notifications JOIN states USING (key) WHERE id = $1", notification_id)[
            0
        ]

    def wait_until_finished(self, timeout=60):
        eventually(lambda: not self.count("states WHERE phase <> 'done'"), timeout, interval=0.1)

    def dead_messages(self, message_id, count=1):
        def found():
            return [message for message in self.queues.browse("dlq") if message.message_id == message_id]

        return eventually(lambda: (messages := found())[count - 1 :] and messages, interval=0.1)
