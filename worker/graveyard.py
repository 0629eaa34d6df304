"""Writes dead letters. The relay then publishes them to `dlq`, so the table and the queue agree."""

from collections.abc import Callable

from shared.model.work import DeadLetter
from shared.runtime import Runtime
from shared.store.database import persistently
from shared.telemetry.logs import get_logger

log = get_logger("DeadLetter")


class Graveyard:
    def __init__(self, runtime: Runtime, wake_relay: Callable[[], None]) -> None:
        self._runtime = runtime
        self._wake_relay = wake_relay

    async def bury(self, letter: DeadLetter) -> None:
        if await persistently(lambda: self._runtime.routes.bury(letter)):
            self._runtime.metrics.dead_letters(letter.reason).inc()
            log.warning("A message is dead", reason=letter.reason, lane=letter.lane, key=letter.key)
            self._wake_relay()
