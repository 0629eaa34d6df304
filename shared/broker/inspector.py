"""Inspects the queues repeatedly, on one connection that is opened when it is first needed."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress

from aiormq.exceptions import ChannelLockedResource

from shared.broker.admin import Admin, Depth, administer
from shared.broker.failures import BugLog, classify, is_own_cancellation, unexpected
from shared.broker.topology import Arguments
from shared.model.errors import BrokerUnavailableError
from shared.settings import BrokerSettings
from shared.telemetry.logs import get_logger

_TIMEOUT = 3.0
#: A flag that nobody sets again goes away by itself.
_FLAG_ARGUMENTS: Arguments = {"x-queue-type": "classic", "x-expires": 60_000}

log = get_logger("HealthCheck")


class Inspector:
    def __init__(self, settings: BrokerSettings) -> None:
        self._settings = settings
        self._admin: Admin | None = None
        self._open = AsyncExitStack()
        self._lock = asyncio.Lock()
        self._bugs = BugLog(log, "Inspecting the queues failed unexpectedly")

    async def depths(self) -> dict[str, Depth | None]:
        """None for a queue that is missing."""
        return await self._request(lambda admin: admin.depths(admin.queues))

    async def try_lock(self, name: str) -> bool:
        """A lock for when PostgreSQL is down. It is held until `aclose`, or until the connection is lost."""

        async def declare_exclusive(admin: Admin) -> bool:
            with suppress(ChannelLockedResource):
                async with admin.channel() as channel:
                    await channel.declare_queue(name, exclusive=True)
                    return True
            return False

        return await self._request(declare_exclusive)

    async def has_flag(self, name: str) -> bool:
        """A flag is an empty queue: a note to the other processes, for when PostgreSQL is down."""
        return await self._request(lambda admin: admin.depth(name)) is not None

    async def set_flag(self, name: str) -> None:
        await self._request(lambda admin: admin.declare_queue(name, _FLAG_ARGUMENTS))

    async def clear_flag(self, name: str) -> None:
        await self._request(lambda admin: admin.delete_queue(name))

    async def aclose(self) -> None:
        self._admin = None
        # Closing can take seconds, and must not take with it a connection that is opened meanwhile.
        await self._open.pop_all().aclose()

    async def _request[Result](self, call: Callable[[Admin], Awaitable[Result]]) -> Result:
        try:
            async with asyncio.timeout(_TIMEOUT), self._lock:
                if self._admin is None:
                    connecting = administer(self._settings, timeout=None)
                    self._admin = await self._open.enter_async_context(connecting)
                return await call(self._admin)
        except (Exception, asyncio.CancelledError) as error:
            if is_own_cancellation():
                raise
            if (failure := classify(error)) is None:
                self._bugs.report(error)
            await self.aclose()
            raise BrokerUnavailableError(str(failure or unexpected(error))) from None
