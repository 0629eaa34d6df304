"""Accepts notifications: commits each with its outbox mark, then publishes it or sends it inline."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from shared.actions.dispatch import Dispatcher
from shared.delivery.deliver import Caller, Courier
from shared.model.errors import StoreUnavailableError
from shared.model.keys import new_key
from shared.model.notification import DEFAULT_LANE, Notification, same_request
from shared.model.status import Status
from shared.model.work import INLINE_TRY, Claim, Copy, Phase, Priority
from shared.store.intake import Intake, NewRow
from shared.store.outbox import PUBLISH_GRACE
from shared.telemetry.logs import get_logger
from shared.telemetry.metrics import Metrics

log = get_logger("Delivery")


class Accepted(NamedTuple):
    status: Status
    error: str | None = None


class IdConflictError(Exception):
    def __init__(self) -> None:
        super().__init__("This id has been used for a notification with other content")


Answer = Accepted | IdConflictError | StoreUnavailableError
_QUEUED = Accepted(Status.QUEUED)


class Origin(NamedTuple):
    client: str
    traceparent: str | None = None
    #: Whether the sender still waits for an answer. Without it, nothing is sent inline.
    is_listening: Callable[[], Awaitable[bool]] | None = None
    retry_count: int = 0


class _InlineCaller(Caller):
    def __init__(self, is_listening: Callable[[], Awaitable[bool]]) -> None:
        self.answer: asyncio.Future[Accepted] = asyncio.get_running_loop().create_future()
        self._is_listening = is_listening

    async def will_hear(self) -> bool:
        return not self.answer.done() and await self._is_listening()

    def release(self) -> None:
        self.tell(_QUEUED)

    def tell(self, answer: Accepted) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)


class Acceptor:
    def __init__(
        self, intake: Intake, dispatcher: Dispatcher, courier: Courier, lease: float, metrics: Metrics
    ):
        self._intake = intake
        self._dispatcher = dispatcher
        self._courier = courier
        self._lease = lease
        self._metrics = metrics
        self._inline_sends: set[asyncio.Task[None]] = set()

    async def accept(self, notifications: Sequence[Notification], origin: Origin) -> list[Answer]:
        """One answer for each, in order. A notification without an id is given one."""
        deadline = time.monotonic() + self._lease
        rows = [self._row(notification, origin) for notification in notifications]
        insertions = [self._intake.insert(row) for row in rows]
        answers: list[Answer] = [_QUEUED] * len(rows)
        copies = []
        later: dict[int, Awaitable[Answer]] = {}
        for position, (notification, row, insertion) in enumerate(
            zip(notifications, rows, insertions, strict=True)
        ):
            try:
                stored = await insertion
            except StoreUnavailableError as error:
                answers[position] = error
                continue
            if not stored:
                later[position] = asyncio.create_task(self._answer_repeat(row))
            elif origin.is_listening and row.phase is Phase.CLAIMED:
                later[position] = self._send_inline(
                    notification, row, deadline, _InlineCaller(origin.is_listening)
                )
            else:
                copies.append(_copy(row, version=0))
        if copies:
            self._metrics.accepted("deferred").inc(len(copies))
            await self._dispatcher.offer(copies)
        for position, answer in later.items():
            answers[position] = await answer
        return answers

    async def finish(self) -> None:
        """Waits for inline sends whose callers have been released."""
        if self._inline_sends:
            await asyncio.wait(self._inline_sends)

    def _row(self, notification: Notification, origin: Origin) -> NewRow:
        key = new_key()
        if not notification.id:
            notification.id = key
        # Stored already claimed, so that no relay publishes it in the middle of its inline send.
        inline = notification.is_immediate and origin.is_listening is not None
        return NewRow(
            key=key,
            client=origin.client,
            id=notification.id,
            correlation_id=notification.correlation_id,
            lane=DEFAULT_LANE,
            traceparent=origin.traceparent,
            body=notification.to_json(),
            status=Status.QUEUED,
            phase=Phase.CLAIMED if inline else Phase.READY,
            priority=Priority.IMMEDIATE if notification.is_immediate else Priority.DEFAULT_LANE,
            try_number=origin.retry_count,
            due_in=self._lease if inline else PUBLISH_GRACE,
            addresses=[contact.value for contact in notification.contacts],
        )

    async def _answer_repeat(self, row: NewRow) -> Answer:
        try:
            existing = await self._intake.find(row)
        except StoreUnavailableError as error:
            return error
        if existing is None:
            return StoreUnavailableError("An older notification with this id was being deleted")
        if not same_request(existing.body, row.body):
            return IdConflictError()
        return Accepted(existing.status, existing.error)

    def _send_inline(
        self, notification: Notification, row: NewRow, deadline: float, caller: _InlineCaller
    ) -> asyncio.Future[Accepted]:
        self._metrics.accepted("immediate").inc()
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
            deadline=deadline,
            traceparent=row.traceparent,
        )
        # A task of its own: if PostgreSQL goes away the caller is answered, and the outcome is kept for later.
        self._inline_sends.add(asyncio.create_task(self._deliver(claim, row, caller)))
        return caller.answer

    async def _deliver(self, claim: Claim, row: NewRow, caller: _InlineCaller) -> None:
        try:
            if settlement := await self._courier.deliver(claim, caller):
                if settlement.phase is Phase.READY:
                    await self._dispatcher.offer([_copy(row, settlement.version + 1)])
                caller.tell(Accepted(settlement.status, settlement.error))
        except Exception:
            log.exception("An inline send failed unexpectedly; a worker will take it over", key=claim.key)
        finally:
            caller.release()
            self._inline_sends.discard(asyncio.current_task())


def _copy(row: NewRow, version: int) -> Copy:
    return Copy(
        row.key, version, 0, row.try_number, row.lane, row.id, row.correlation_id, row.traceparent, row.body
    )
