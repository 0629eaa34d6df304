"""The RetryConsumer: routes what the BatchConsumer rejected, and never reads a body."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from shared.broker.acks import Verdict
from shared.broker.messages import RETRY_COUNT, Incoming
from shared.broker.publisher import Confirm, Publisher
from shared.broker.topology import Lane
from shared.db.database import persistently
from shared.lifecycle.outbox import Outbox, Postponement
from shared.lifecycle.retries import Retries, Step
from shared.model.messages import DeadReason
from shared.telemetry.logs import get_logger
from shared.telemetry.traces import Span, Tracer
from worker.consumers.dead_letters import DeadLetterWriter
from worker.consumers.routing import Dead, Postpone, Retry, quick_delay, route

#: A queue also refuses for a moment while it starts or changes its leader.
_REFUSALS_BEFORE_ERROR = 3

log = get_logger("MessageConsume")


@dataclass
class RetryConsumer:
    lane: Lane
    delays: Sequence[float]
    claim_lease: float
    retries: Retries
    outbox: Outbox
    publisher: Publisher
    dead_letters: DeadLetterWriter
    tracer: Tracer

    async def handle(self, message: Incoming) -> Verdict:
        with self.tracer.span("route", "consumer", message.traceparent) as span:
            match route(
                message.retry_count, message.death_reason, self.delays, has_row=message.key is not None
            ):
                case Retry(number, delay):
                    return await self._retry(message, number, delay, span)
                case Dead(DeadReason.RETRIES_EXHAUSTED) if message.key and await self._step(message):
                    pass  # it is short of time, and gets a quick retry instead
                case Dead(reason, error):
                    await self._dead_letter(message, reason, error, span)
                case Postpone():
                    # Its handler may raise each time. Then it comes round no faster than a crashed claim.
                    postponement = Postponement(message.key or "", message.epoch, self.claim_lease)
                    await persistently(lambda: self.outbox.postpone(postponement))
        return Verdict.ACK

    async def _dead_letter(
        self, message: Incoming, reason: DeadReason, error: str | None, span: Span
    ) -> None:
        span.note(failed=True, dead_reason=reason)
        await self.dead_letters.write(message.dead_letter(self.lane, reason, error), span.traceparent)

    async def _step(self, message: Incoming, queue: str | None = None, delay: float | None = None) -> bool:
        """Records the retry. True if it is a quick one, which waits in the outbox and not in a queue."""
        key, count = message.key, (message.retry_count or 0) + 1
        deadline = await persistently(lambda: self.retries.deadline(key)) if key else None
        step = Step(key, message.epoch, count, queue, delay, message.message_id, quick_delay(delay, deadline))
        return await persistently(lambda: self.retries.step(step))

    async def _retry(self, message: Incoming, number: int, delay: float, span: Span) -> Verdict:
        """An outage is waited out; anything else that goes wrong is a routing error."""
        queue, was_disconnected = self.lane.retry_queue(number), False
        span.note(queue=queue)
        try:
            if await self._step(message, queue, delay):
                return Verdict.ACK
            forwarded = message.forwarded(queue, {RETRY_COUNT: number})
            for _ in range(_REFUSALS_BEFORE_ERROR):
                while (confirm := await self.publisher.publish(forwarded)) is Confirm.UNKNOWN:
                    was_disconnected = True
                    await self.publisher.wait_for_reconnection()
                if confirm is Confirm.STORED:
                    return Verdict.ACK
                await asyncio.sleep(1)
            if was_disconnected:
                # The broker may have come back empty. Then this message is gone too, and the outbox replaces it.
                return Verdict.REQUEUE
            cause = f"{queue} is missing or refused it; run `tidings migrate`"
        except Exception as error:
            log.exception("A message could not be routed", queue=queue, key=message.key)
            cause = f"routing to {queue} failed with {type(error).__name__}"
        await self._dead_letter(message, DeadReason.ROUTING_ERROR, cause, span)
        return Verdict.ACK
