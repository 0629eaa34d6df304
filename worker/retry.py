"""The RetryConsumer: routes what the BatchConsumer rejected, and never reads a body."""

import asyncio

from shared.broker.acks import Verdict
from shared.broker.messages import RETRY_COUNT, Incoming
from shared.broker.publisher import Confirm
from shared.broker.topology import Lane
from shared.model.status import DeadReason
from shared.runtime import Runtime
from shared.store.claims import Postponement
from shared.store.database import persistently
from shared.store.routes import Step
from shared.telemetry.logs import get_logger
from worker.graveyard import Graveyard
from worker.routing import Bury, Retry, route

#: A queue also refuses for a moment while it starts or changes its leader.
_REFUSALS_BEFORE_ERROR = 3

log = get_logger("MessageConsume")


class RetryConsumer:
    def __init__(self, runtime: Runtime, lane: Lane, graveyard: Graveyard) -> None:
        self._runtime = runtime
        self._lane = lane
        self._graveyard = graveyard

    async def handle(self, message: Incoming) -> Verdict:
        delays = self._runtime.broker_settings.retry_delays
        decision = route(message.retry_count, message.death_reason, delays, has_row=message.key is not None)
        if isinstance(decision, Retry) and (failure := await self._retry(message, decision)):
            decision = Bury(DeadReason.ROUTING_ERROR, failure)
        if isinstance(decision, Bury):
            await self._graveyard.bury(message.dead_letter(self._lane, *decision))
        elif not isinstance(decision, Retry) and message.key:
            postponement = Postponement(message.key, message.epoch, 0.0)
            await persistently(lambda: self._runtime.claims.postpone(postponement))
        return Verdict.ACK

    async def _retry(self, message: Incoming, retry: Retry) -> str | None:
        """Says what went wrong, if anything did. An outage is waited out."""
        queue = self._lane.retry_queue(retry.number)
        step = Step(message.key, message.epoch, retry.number, queue, retry.delay, message.message_id)
        publisher = self._runtime.publisher
        try:
            await persistently(lambda: self._runtime.routes.step(step))
            forwarded = message.forwarded(queue, {RETRY_COUNT: retry.number})
            for _ in range(_REFUSALS_BEFORE_ERROR):
                while (confirm := await publisher.publish(forwarded)) is Confirm.UNKNOWN:
                    await publisher.wait_for_reconnection()
                if confirm is Confirm.STORED:
                    return None
                await asyncio.sleep(1)
        except Exception as error:
            log.exception("A message could not be routed", queue=queue, key=message.key)
            return f"routing to {queue} failed with {type(error).__name__}"
        return f"{queue} is missing or refused it; run `tidings migrate`"
