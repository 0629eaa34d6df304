"""The one incident that no row can record: PostgreSQL is down, or writes to it fail.

RabbitMQ coordinates instead. A lock there picks the process that notifies, and a flag for each contact says who
has been notified, in case that process dies. Without RabbitMQ too, the last holder of the leader lease notifies.
"""

import math
import time
from collections.abc import Awaitable, Callable, Set
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from shared.broker.inspector import Inspector
from shared.db.leader_lease import LeaderLease
from shared.model.errors import BrokerUnavailableError, StoreFaultError, StoreUnavailableError
from shared.monitoring.conditions import DATABASE_DOWN
from shared.monitoring.write_check import FAILURE_LIFETIME

_LOCK = "tidings.database-down"
_RESOLVED = "PostgreSQL works again."

#: Takes a contact's address hash, FIRING or RESOLVED, the incident's name, a text, and its time.
#: True if it was sent, or never can be.
Send = Callable[[str, str, str, str, datetime], Awaitable[bool]]


@dataclass
class DatabaseOutage:
    inspector: Inspector
    lease: LeaderLease
    address_hashes: Set[str]
    send: Send
    debounce: float

    def __post_init__(self) -> None:
        self._began = datetime.now(UTC)
        self._down_since: float | None = None
        self._last_seen: float | None = None
        self._broker_missed_at = -math.inf
        #: Notified by this process, and not yet flagged.
        self._unflagged: set[str] = set()
        self._flagged: set[str] = set()

    async def on_failure(self, cause: StoreUnavailableError) -> None:
        now = time.monotonic()
        if self._down_since is None and self._last_seen is None:
            self._began = datetime.now(UTC)
        self._down_since = self._down_since or now
        if now - self._down_since < self.debounce and self._last_seen is None:
            await self._read_flags()
            return
        self._last_seen = now
        if await self._should_notify():
            is_fault = isinstance(cause, StoreFaultError)
            text = f"{cause}. {'Run `tidings doctor`' if is_fault else 'New notifications get a 503'}."
            for address_hash in self.address_hashes - self._unflagged - self._flagged:
                if await self.send(address_hash, "FIRING", DATABASE_DOWN, text, self._began):
                    self._unflagged.add(address_hash)
        with suppress(BrokerUnavailableError):
            for address_hash in self._unflagged | self._flagged:
                await self.inspector.set_flag(_flag(address_hash))
                self._flagged.add(address_hash)
                self._unflagged.discard(address_hash)

    async def on_success(self) -> None:
        self._down_since = None
        if self._last_seen is None and self._flagged:
            # The process that notified may have died before this one could take over.
            self._last_seen = time.monotonic()
        # Another process may see the failure for a little longer, and would alert again.
        if self._last_seen is None or time.monotonic() - self._last_seen < self.debounce + FAILURE_LIFETIME:
            return
        if await self._should_notify():
            for address_hash in self._unflagged | self._flagged:
                if await self.send(address_hash, "RESOLVED", DATABASE_DOWN, _RESOLVED, self._began):
                    self._unflagged.discard(address_hash)
                    self._flagged.discard(address_hash)
                    with suppress(BrokerUnavailableError):
                        await self.inspector.clear_flag(_flag(address_hash))
            if self._unflagged or self._flagged:
                return
            await self.inspector.aclose()
        self._last_seen, self._unflagged, self._flagged = None, set(), set()

    async def _should_notify(self) -> bool:
        is_fallback = self.lease.held_last_time or bool(self._unflagged)
        locked = False
        # A process that notified while RabbitMQ was down too gets time to set its flags.
        if is_fallback or time.monotonic() - self._broker_missed_at >= self.debounce:
            with suppress(BrokerUnavailableError):
                locked = await self.inspector.try_lock(_LOCK)
        return locked if await self._read_flags() else is_fallback

    async def _read_flags(self) -> bool:
        """False if RabbitMQ is down too."""
        try:
            self._flagged = {
                each for each in self.address_hashes if await self.inspector.has_flag(_flag(each))
            }
        except BrokerUnavailableError:
            self._broker_missed_at = time.monotonic()
            return False
        return True


def _flag(address_hash: str) -> str:
    return f"{_LOCK}.{address_hash}"
