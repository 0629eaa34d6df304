"""Housekeeping that one worker at a time does: pruning, and keeping `dlq` in agreement with its table."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from shared.broker.topology import DEAD_QUEUE
from shared.db.leader_lease import LeaderLease
from shared.features.dead_letters.store import DeadLetterStore
from shared.features.privacy.retention import Retention
from shared.lifecycle.states import UNFINISHED, Status
from shared.model.errors import BrokerUnavailableError, SetupError, StoreUnavailableError
from shared.model.keys import BEFORE_ALL_KEYS
from shared.runtime import Loop, Runtime
from shared.settings import RetentionSettings, load
from shared.telemetry.logs import get_logger

_COMPARE_INTERVAL = 5.0
_MAX_PRUNE_INTERVAL = 600.0
_PRUNE_STEP = 500
_PAUSE_BETWEEN_STEPS = 0.02

log = get_logger("Housekeeping")


def chores(runtime: Runtime) -> list[Loop]:
    retention = load(RetentionSettings).retention
    return [_keep_dlq_in_agreement(runtime), _prune(runtime, retention)]


async def _keep_dlq_in_agreement(runtime: Runtime) -> None:
    duty, letters = (
        LeaderLease(runtime.database, "compare-dlq", 3 * _COMPARE_INTERVAL),
        DeadLetterStore(runtime.database),
    )
    disagreements = 0
    while True:
        await asyncio.sleep(_COMPARE_INTERVAL)
        with suppress(StoreUnavailableError, BrokerUnavailableError, SetupError):
            agrees = not await duty.hold() or await _dlq_agrees(runtime, letters)
            # Once may be someone browsing the queue, or a queue too busy to answer.
            disagreements = 0 if agrees else disagreements + 1
            if disagreements >= 2:
                disagreements = 0
                log.info("Sweeping dlq, which differs from its table")
                await runtime.dead_letter_queue.sweep()


async def _dlq_agrees(runtime: Runtime, letters: DeadLetterStore) -> bool:
    """Counted on both sides of the look at the queue, so that letters on their way there do not matter."""
    before = await letters.census()
    depth = (await runtime.inspector.survey())[DEAD_QUEUE]
    if depth is None or depth.consumers or before.published <= depth.messages <= before.total:
        return True
    return before.published <= depth.messages <= (await letters.census()).total


async def _prune(runtime: Runtime, retention: float | None) -> None:
    interval = min(max(1.0, retention / 100), _MAX_PRUNE_INTERVAL) if retention else _MAX_PRUNE_INTERVAL
    duty, store = LeaderLease(runtime.database, "prune", 3 * interval), Retention(runtime.database)
    while True:
        with suppress(StoreUnavailableError):
            if await duty.hold():
                await runtime.statistics.forget_the_past()
                await runtime.refusals.forget_the_past()
                if retention and (
                    deleted := await _prune_once(store, datetime.now(UTC) - timedelta(seconds=retention))
                ):
                    log.info("Pruned finished notifications", count=deleted)
        await asyncio.sleep(interval)


async def _prune_once(store: Retention, before: datetime) -> int:
    total = 0
    for status in set(Status) - UNFINISHED:
        after: str | None = BEFORE_ALL_KEYS
        while after:
            after, deleted = await store.prune(status, after, before, _PRUNE_STEP)
            total += deleted
            await asyncio.sleep(_PAUSE_BETWEEN_STEPS)
    while await store.prune_rowless_events(before, _PRUNE_STEP):  # noqa: ASYNC110 - a pause, not a poll
        await asyncio.sleep(_PAUSE_BETWEEN_STEPS)
    return total
