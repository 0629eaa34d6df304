"""Writes dead letters. The outbox job then publishes them to `dlq`, so the table and the queue agree."""

from dataclasses import dataclass

from shared.db.database import persistently
from shared.delivery.statistics.buffer import StatisticsBuffer
from shared.lifecycle.retries import Retries
from shared.lifecycle.states import Status
from shared.model.messages import DeadLetter
from shared.telemetry.logs import get_logger
from shared.telemetry.metrics import Metrics
from shared.telemetry.traces import trace_fields

log = get_logger("DeadLetter")


@dataclass
class DeadLetterWriter:
    retries: Retries
    statistics: StatisticsBuffer
    metrics: Metrics

    async def write(self, letter: DeadLetter, traceparent: str | None) -> None:
        client = await persistently(lambda: self.retries.dead_letter(letter))
        if client is not None:
            self.metrics.dead_letters(letter.reason).inc()
            trace = trace_fields(traceparent)
            log.warning("A message is dead", reason=letter.reason, lane=letter.lane, key=letter.key, **trace)
        if client:
            self.statistics.ended(client, Status.FAILED)
