"""Writes dead letters. The relay then publishes them to `dlq`, so the table and the queue agree."""

from shared.db.database import persistently
from shared.lifecycle.records import DeadLetter
from shared.lifecycle.states import Status
from shared.runtime import Runtime
from shared.telemetry.logs import get_logger
from shared.telemetry.traces import trace_fields

log = get_logger("DeadLetter")


async def bury(runtime: Runtime, letter: DeadLetter, traceparent: str | None) -> None:
    client = await persistently(lambda: runtime.routes.bury(letter))
    if client is not None:
        runtime.metrics.dead_letters(letter.reason).inc()
        log.warning(
            "A message is dead",
            reason=letter.reason,
            lane=letter.lane,
            key=letter.key,
            **trace_fields(traceparent),
        )
    if client:
        runtime.tallies.ended(client, Status.FAILED)
