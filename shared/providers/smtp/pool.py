"""The connections to one relay. They open in the background, and a call takes the first that is free."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from shared.net.open_files import idle_budget
from shared.providers.smtp.connection import Connection
from shared.providers.smtp.limit import ConnectionLimit

# Firewalls forget a quiet connection without a word, and a send on it would hang until it timed out.
_IDLE_SECONDS = 30.0
# All but the last close sooner, as the relay counts them against other processes.
SPARE_SECONDS = 2.0

_Waiters = deque[asyncio.Future[Connection]]


class PoolBusyError(Exception):
    """Every connection stayed in use for too long."""


class ConnectionPool:
    def __init__(
        self,
        connect: Callable[[], Awaitable[Connection]],
        is_over_limit: Callable[[Exception], bool],
        ceiling: int,
        wait_timeout: float,
    ) -> None:
        self.limit = ConnectionLimit(ceiling)
        self.busy = 0
        self._connect, self._is_over_limit, self._wait_timeout = connect, is_over_limit, wait_timeout
        self._most_idle = idle_budget()
        self._idle: deque[Connection] = deque()
        self._opening: set[asyncio.Task[None]] = set()
        self._waiting: _Waiters = deque()
        self._waiting_for_new: _Waiters = deque()
        # Each login that succeeds allows one more at a time, so a wrong password is tried once, not by all.
        self._logins_at_once, self._last_login = 1, 0.0
        self._sweep: asyncio.TimerHandle | None = None

    def take_idle(self) -> Connection | None:
        while self._idle:
            if (connection := self._idle.pop()).is_open:
                self.busy += 1
                return connection
        return None

    async def wait(self, *, prefer_new: bool) -> Connection:
        """Raises what `connect` did if there is no other connection to wait for, or else PoolBusyError."""
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[Connection] = loop.create_future()
        (self._waiting_for_new if prefer_new else self._waiting).append(waiter)
        timer = loop.call_later(self._wait_timeout, self._give_up, waiter)
        self._dispatch()
        try:
            return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled() and not waiter.exception():
                self.release(waiter.result())
            raise
        finally:
            timer.cancel()
            self._forget(waiter)

    def release(self, connection: Connection) -> None:
        self.busy -= 1
        if connection.is_open and len(self._idle) >= self._most_idle:
            connection.quit()
        elif connection.is_open:
            connection.is_reused, connection.idle_since = True, time.monotonic()
            self._idle.append(connection)
            self._sweep = self._sweep or asyncio.get_running_loop().call_later(
                SPARE_SECONDS, self._close_idle
            )
        if self._waiting or self._waiting_for_new:
            self._dispatch()

    def shrink(self) -> bool:
        """The relay refuses a connection that is in use as one too many. Returns whether there are others."""
        others = self._established() + len(self._opening) - 1
        self.limit.lower(others, was_refused=True)
        return others > 0

    async def close(self) -> None:
        if self._sweep:
            self._sweep.cancel()
        for task in self._opening:
            task.cancel()
        await asyncio.gather(*self._opening, return_exceptions=True)
        idle, self._idle = self._idle, deque()
        await asyncio.gather(*(connection.quit() for connection in idle))

    def _established(self) -> int:
        self._idle = deque(connection for connection in self._idle if connection.is_open)
        return self.busy + len(self._idle)

    def _dispatch(self) -> None:
        self._hand_out_idle()
        if not self._opening and time.monotonic() - self._last_login > 1:
            self._logins_at_once = 1
        wanted = min(len(self._waiting) + len(self._waiting_for_new), self._logins_at_once)
        for _ in range(min(wanted, self.limit.allowed - self._established()) - len(self._opening)):
            self._opening.add(asyncio.create_task(self._open()))
        if self._waiting_for_new and not self._opening:
            self._waiting, self._waiting_for_new = self._waiting_for_new + self._waiting, deque()
            self._hand_out_idle()

    def _hand_out_idle(self) -> None:
        while self._waiting:
            if self._waiting[0].done():
                self._waiting.popleft()
            elif connection := self.take_idle():
                self._waiting.popleft().set_result(connection)
            else:
                break

    async def _open(self) -> None:
        try:
            try:
                connection = await self._connect()
            finally:
                self._opening.discard(asyncio.current_task())
        except Exception as error:
            self._note_failure(error)
        else:
            self._logins_at_once, self._last_login = self._logins_at_once + 1, time.monotonic()
            self.busy += 1
            if waiter := _first(self._waiting_for_new) or _first(self._waiting):
                waiter.set_result(connection)
            else:
                self.release(connection)
        self._dispatch()

    def _note_failure(self, error: Exception) -> None:
        self._logins_at_once = 1
        others, is_over_limit = self._established() + len(self._opening), self._is_over_limit(error)
        if others or is_over_limit:
            self.limit.lower(others, was_refused=is_over_limit)
        if not others:
            while waiter := _first(self._waiting_for_new) or _first(self._waiting):
                waiter.set_exception(error)

    def _give_up(self, waiter: asyncio.Future[Connection]) -> None:
        # With no connection at all, the attempt to open one decides.
        if not waiter.done() and self._established():
            waiter.set_exception(PoolBusyError())

    def _forget(self, waiter: asyncio.Future[Connection]) -> None:
        for waiters in (self._waiting, self._waiting_for_new):
            with suppress(ValueError):
                waiters.remove(waiter)
        if not (self._waiting or self._waiting_for_new or self.busy or self._idle):
            # The next call must not wait behind an attempt that hangs.
            while self._opening:
                self._opening.pop().cancel()

    def _close_idle(self) -> None:
        idle, now = self._idle, time.monotonic()
        while idle and now - idle[0].idle_since >= (SPARE_SECONDS if len(idle) > 1 else _IDLE_SECONDS):
            idle.popleft().quit()
        self._sweep = asyncio.get_running_loop().call_later(SPARE_SECONDS, self._close_idle) if idle else None


def _first(waiters: _Waiters) -> asyncio.Future[Connection] | None:
    while waiters:
        if not (waiter := waiters.popleft()).done():
            return waiter
    return None
