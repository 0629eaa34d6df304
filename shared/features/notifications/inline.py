"""Sends immediate notifications while their callers wait."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from shared.delivery.deliver import Caller, Delivery
from shared.delivery.publish import OutboxPublisher
from shared.features.notifications.rows import message_of
from shared.lifecycle.acceptance import Inserted, NewRow
from shared.lifecycle.records import INLINE_TRY, Claim, Phase
from shared.lifecycle.states import Status
from shared.model.notification import Notification
from shared.telemetry.logs import get_logger

log = get_logger("Delivery")


class Accepted(NamedTuple):
    status: Status
    error: str | None = None
    repeated: bool = False


class _WaitingCaller(Caller):
    def __init__(self, is_listening: Callable[[], Awaitable[bool]]) -> None:
        self.answer: asyncio.Future[Accepted] = asyncio.get_running_loop().create_future()
        self._is_listening = is_listening

    async def will_hear(self) -> bool:
        return not self.answer.done() and await self._is_listening()

    def release(self) -> None:
        self.tell(Accepted(Status.QUEUED))

    def tell(self, answer: Accepted) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)


class InlineSender:
    def __init__(self, delivery: Delivery, outbox_publisher: OutboxPublisher) -> None:
        self._delivery = delivery
        self._outbox_publisher = outbox_publisher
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
            status=row.status,
            priority=row.priority,
            client=row.client,
            notification=notification,
            deadline=started + (row.due_in or 0.0),
            traceparent=row.traceparent,
            suppressed=inserted.suppressed,
            expires_by=math.inf if inserted.expires_in is None else started + inserted.expires_in,
        )
        caller = _WaitingCaller(is_listening)
        # A task of its own: if PostgreSQL goes away the caller is answered, and the outcome is kept for later.
        self._sends.add(asyncio.create_task(self._deliver(claim, row, caller)))
        return caller.answer

    async def finish(self) -> None:
        """Waits for sends whose callers have been released."""
        if self._sends:
            await asyncio.wait(self._sends)

    async def _deliver(self, claim: Claim, row: NewRow, caller: _WaitingCaller) -> None:
        try:
            if settlement := await self._delivery.deliver(claim, caller):
                if settlement.phase is Phase.READY:
                    await self._outbox_publisher.offer([message_of(row, settlement.version + 1)])
                caller.tell(Accepted(settlement.status, settlement.error))
        except Exception:
            log.exception("An inline send failed unexpectedly; a worker will take it over", key=claim.key)
        finally:
            caller.release()
            self._sends.discard(asyncio.current_task())
