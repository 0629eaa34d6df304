"""The one incident that no row can record: PostgreSQL is down, or writes to it fail.

RabbitMQ stands in. A lock there says who tells, and a flag for each contact says who has been told, so that the
teller may die. Without RabbitMQ too, whoever was on duty last tells.
"""

import math
import time
from collections.abc import Awaitable, Callable, Set
from contextlib import suppress
from datetime import UTC, datetime

from shared.broker.inspector import Inspector
from shared.db.leader_lease import LeaderLease
from shared.model.errors import BrokerUnavailableError, StoreFaultError, StoreUnavailableError
from shared.monitoring.conditions import DATABASE_DOWN
from shared.monitoring.write_check import FAILURE_LIFETIME

_LOCK = "tidings.database-down"

#: Takes a contact's address hash, FIRING or RESOLVED, the incident's name, a text, and its time.
#: True if it was sent, or never can be.
Send = Callable[[str, str, str, str, datetime], Awaitable[bool]]


class DatabaseOutage:
    def __init__(
        self, inspector: Inspector, duty: LeaderLease, address_hashes: Set[str], send: Send, blip: float
    ) -> None:
        self._inspector = inspector
        self._lease = duty
        self._address_hashes = address_hashes
        self._send = send
        self._blip = blip
        self._began = datetime.now(UTC)
        self._down_since: float | None = None
        self._last_seen: float | None = None
        self._broker_missed_at = -math.inf
        #: Told by this process, with no flag to show for it yet.
        self._unflagged: set[str] = set()
        self._flagged: set[str] = set()

    async def goes_on(self, cause: StoreUnavailableError) -> None:
        now = time.monotonic()
        if self._down_since is None and self._last_seen is None:
            self._began = datetime.now(UTC)
        self._down_since = self._down_since or now
        if now - self._down_since < self._blip and self._last_seen is None:
            await self._read_flags()
            return
        self._last_seen = now
        if await self._is_ours_to_tell():
            advice = (
                "Run `tidings doctor`"
                if isinstance(cause, StoreFaultError)
                else "New notifications get a 503"
            )
            for address_hash in self._address_hashes - self._unflagged - self._flagged:
                if await self._send(
                    address_hash, "FIRING", DATABASE_DOWN, f"{cause}. {advice}.", self._began
                ):
                    self._unflagged.add(address_hash)
        with suppress(BrokerUnavailableError):
            for address_hash in self._unflagged | self._flagged:
                await self._inspector.raise_flag(_flag(address_hash))
                self._flagged.add(address_hash)
                self._unflagged.discard(address_hash)

    async def is_over(self) -> None:
        self._down_since = None
        # Another process may see the failure for a little longer, and would tell of it anew.
        if self._last_seen is None or time.monotonic() - self._last_seen < self._blip + FAILURE_LIFETIME:
            return
        if await self._is_ours_to_tell():
            for address_hash in self._unflagged | self._flagged:
                if await self._send(
                    address_hash, "RESOLVED", DATABASE_DOWN, "PostgreSQL works again.", self._began
                ):
                    self._unflagged.discard(address_hash)
                    self._flagged.discard(address_hash)
                    with suppress(BrokerUnavailableError):
                        await self._inspector.lower_flag(_flag(address_hash))
            if self._unflagged or self._flagged:
                return
            await self._inspector.aclose()
        self._last_seen, self._unflagged, self._flagged = None, set(), set()

    async def _is_ours_to_tell(self) -> bool:
        ours_without_broker = self._lease.held_last_time or bool(self._unflagged)
        locked = False
        # Whoever told while RabbitMQ was down too gets time to raise its flags.
        if ours_without_broker or time.monotonic() - self._broker_missed_at >= self._blip:
            with suppress(BrokerUnavailableError):
                locked = await self._inspector.try_lock(_LOCK)
        return locked if await self._read_flags() else ours_without_broker

    async def _read_flags(self) -> bool:
        """False if RabbitMQ is down too."""
        try:
            self._flagged = {
                each for each in self._address_hashes if await self._inspector.has_flag(_flag(each))
            }
        except BrokerUnavailableError:
            self._broker_missed_at = time.monotonic()
            return False
        return True


def _flag(address_hash: str) -> str:
    return f"{_LOCK}.{address_hash}"
