"""The RetryConsumer: routes what the BatchConsumer rejected, and never reads a body."""

import asyncio

from shared.broker.acks import Verdict
from shared.broker.messages import RETRY_COUNT, Incoming
from shared.broker.publisher import Confirm
from shared.broker.topology import Lane
from shared.db.database import persistently
from shared.lifecycle.claims import Postponement
from shared.lifecycle.retries import Step
from shared.lifecycle.states import DeadReason
from shared.runtime import Runtime
from shared.telemetry.logs import get_logger
from worker.consumers.dead_letters import bury
from worker.consumers.routing import AskTheRow, Bury, Retry, route

#: A queue also refuses for a moment while it starts or changes its leader.
_REFUSALS_BEFORE_ERROR = 3

log = get_logger("MessageConsume")


class RetryConsumer:
    def __init__(self, runtime: Runtime, lane: Lane) -> None:
        self._runtime = runtime
        self._lane = lane

    async def handle(self, message: Incoming) -> Verdict:
        delays = self._runtime.broker_settings.retry_delays
        with self._runtime.tracer.span("route", "consumer", message.traceparent) as span:
            death = None
            match route(message.retry_count, message.death_reason, delays, has_row=message.key is not None):
                case Retry(number, delay):
                    span.note(queue=self._lane.retry_queue(number))
                    death = await self._retry(message, number, delay)
                case Bury(DeadReason.RETRIES_EXHAUSTED) as exhausted if message.key:
                    # A notification that is short of time is retried until it expires.
                    death = None if await self._step(message, None, None) else exhausted
                case Bury() as decision:
                    death = decision
                case AskTheRow():
                    # Its handler may raise each time. Then it comes round no faster than a crashed claim.
                    postponement = Postponement(message.key or "", message.epoch, self._runtime.claims.lease)
                    await persistently(lambda: self._runtime.claims.postpone(postponement))
            if death:
                span.note(failed=True, dead_reason=death.reason)
                await bury(self._runtime, message.dead_letter(self._lane, *death), span.traceparent)
        return Verdict.ACK

    async def _step(self, message: Incoming, queue: str | None, delay: float | None) -> bool:
        step = Step(
            message.key, message.epoch, (message.retry_count or 0) + 1, queue, delay, message.message_id
        )
        return await persistently(lambda: self._runtime.routes.step(step))

    async def _retry(self, message: Incoming, number: int, delay: float) -> Bury | None:
        """An outage is waited out; anything else that goes wrong is a routing error."""
        queue, publisher = self._lane.retry_queue(number), self._runtime.publisher
        try:
            if await self._step(message, queue, delay):
                return None
            forwarded = message.forwarded(queue, {RETRY_COUNT: number})
            for _ in range(_REFUSALS_BEFORE_ERROR):
                while (confirm := await publisher.publish(forwarded)) is Confirm.UNKNOWN:
                    await publisher.wait_for_reconnection()
                if confirm is Confirm.STORED:
                    return None
                await asyncio.sleep(1)
        except Exception as error:
            log.exception("A message could not be routed", queue=queue, key=message.key)
            return Bury(DeadReason.ROUTING_ERROR, f"routing to {queue} failed with {type(error).__name__}")
        return Bury(DeadReason.ROUTING_ERROR, f"{queue} is missing or refused it; run `tidings migrate`")
