"""The real delivery path in the test's own process: PostgreSQL and providers, but no broker, gateway or worker."""

from contextlib import AsyncExitStack, aclosing

import pytest

from shared.db.database import Database
from shared.features.notifications.rows import Submitter
from shared.lifecycle.claims import ClaimRequest
from shared.lifecycle.states import Phase
from shared.model.client import Client
from shared.providers.registry import open_providers
from shared.runtime import Runtime
from shared.settings import DatabaseSettings, load
from shared.telemetry.traces import Tracer
from tests.support.system import notification


class InProcess:
    def __init__(self, runtime):
        self.runtime = runtime
        self.sql = runtime.database.fetch

    async def accept(self, *contacts, client="default", **fields):
        """Stores a deferred notification, and returns its key."""
        body = notification(*contacts, **fields)
        await self.runtime.acceptor.accept_one(self.runtime.validate(body), Submitter(Client(client)))
        return (await self.sql("SELECT key::text FROM notifications WHERE id = $1", body["id"]))[0][0]

    async def deliver(self, key):
        """What a worker does with the row's next message, without the wait for it. Returns the transition."""
        [(phase, epoch, try_number)] = await self.sql(
            "SELECT phase, epoch, try_number FROM states WHERE key = $1", key
        )
        if phase == Phase.PARKED:
            await self.sql("UPDATE states SET phase = 'ready', previous_state = NULL WHERE key = $1", key)
        claim = await self.runtime.claims.claim(ClaimRequest(key, epoch, try_number, 1))
        return await self.runtime.delivery.deliver(claim)

    async def attempts(self, key):
        """(try, contact, outcome) of each, in order."""
        query = "SELECT try_number, contact, outcome FROM attempts WHERE key = $1 ORDER BY claim, contact, at"
        return list(map(tuple, await self.sql(query, key)))


@pytest.fixture
async def in_process(migrated, only_settings):
    """Takes settings, as `await in_process(max_wait="1s")`. Each call is like a process of its own."""
    async with AsyncExitStack() as stack:

        async def start(**settings):
            only_settings(**migrated.settings | settings)
            database = await stack.enter_async_context(aclosing(Database(load(DatabaseSettings))))
            runtime = Runtime(database, await stack.enter_async_context(open_providers(load)), Tracer())
            stack.push_async_callback(runtime.templates.close)
            return InProcess(runtime)

        yield start
