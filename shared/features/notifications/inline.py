"""Sends immediate notifications while their callers wait."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from shared.delivery.deliver import Delivery
from shared.delivery.dispatch import Dispatcher
from shared.lifecycle.acceptance import Inserted, NewRow
from shared.lifecycle.records import INLINE_TRY, Claim
from shared.lifecycle.states import Status
from shared.model.notification import Notification
from shared.telemetry.logs import get_logger

log = get_logger("Delivery")


class Accepted(NamedTuple):
    status: Status
    error: str | None = None
    repeated: bool = False


class _Waiter:
    def __init__(self, is_listening: Callable[[], Awaitable[bool]]) -> None:
        self.answer: asyncio.Future[Accepted] = asyncio.get_running_loop().create_future()
        self._is_listening = is_listening

    async def is_waiting(self) -> bool:
        return not self.answer.done() and await self._is_listening()

    def release(self) -> None:
        self.reply(Accepted(Status.QUEUED))

    def reply(self, answer: Accepted) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)


class InlineSender:
    def __init__(self, delivery: Delivery, dispatcher: Dispatcher) -> None:
        self._delivery = delivery
        self._dispatcher = dispatcher
        self._sends: set[asyncio.Task[None]] = set()

    def send(
        self,
        notification: Notification,
        row: NewRow,
        inserted: Inserted,
        started: float,
        is_listening: Callable[[], Awaitable[bool]],
    ) -> asyncio.Future[Accepted]:
        """`started` is the time, on time.monotonic(), from before the row was inserted."""
        claim = Claim(
            key=row.key,
            version=0,
            number=1,
            epoch=0,
            try_number=INLINE_TRY,
            status=inserted.status,
            flow=row.flow,
            client=row.client,
            notification=notification,
            deadline=started + row.due_in,
            size=len(row.body),
            traceparent=row.traceparent,
            suppressed=inserted.suppressed,
            expires_by=math.inf if inserted.expires_in is None else started + inserted.expires_in,
        )
        waiter = _Waiter(is_listening)
        # A task of its own: if PostgreSQL goes away the caller is answered, and the outcome is kept for later.
        self._sends.add(asyncio.create_task(self._deliver(claim, waiter)))
        return waiter.answer

    async def finish(self) -> None:
        """Waits for sends whose callers have been released."""
        if self._sends:
            await asyncio.wait(self._sends)

    async def _deliver(self, claim: Claim, waiter: _Waiter) -> None:
        try:
            if transition := await self._delivery.deliver(claim, waiter):
                if transition.due_in == 0:
                    self._dispatcher.wake()
                waiter.reply(Accepted(transition.status, transition.error))
        except Exception:
            log.exception("An inline send failed unexpectedly; a worker will take it over", key=claim.key)
        finally:
            waiter.release()
            self._sends.discard(asyncio.current_task())
