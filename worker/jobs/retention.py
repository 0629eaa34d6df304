"""Deletes what is too old. One worker at a time does this."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from shared.db.database import Database
from shared.db.leader_lease import LeaderLease
from shared.delivery.refusal_store import RefusalStore
from shared.delivery.statistics.store import Statistics
from shared.features.categories.limits import Limits
from shared.features.recipients.topics import Topics
from shared.lifecycle.retention import Retention
from shared.lifecycle.states import UNFINISHED, Status
from shared.model.errors import StoreUnavailableError
from shared.model.keys import BEFORE_ALL_KEYS
from shared.telemetry.logs import get_logger

_MAX_INTERVAL = 600.0
_STEP = 500
_PAUSE_BETWEEN_STEPS = 0.02

log = get_logger("Housekeeping")


async def prune(database: Database, retention: float | None) -> None:
    interval = min(max(1.0, retention / 100), _MAX_INTERVAL) if retention else _MAX_INTERVAL
    lease = LeaderLease(database, "prune", 3 * interval)
    while True:
        with suppress(StoreUnavailableError):
            if await lease.hold():
                await Statistics(database).delete_expired()
                await RefusalStore(database).delete_expired()
                await Topics(database).prune()
                await Limits(database).prune()
                if retention and (deleted := await _prune_once(Retention(database), retention)):
                    log.info("Pruned finished notifications", count=deleted)
        await asyncio.sleep(interval)


async def _prune_once(store: Retention, retention: float) -> int:
    total, before = 0, datetime.now(UTC) - timedelta(seconds=retention)
    after: str | None = BEFORE_ALL_KEYS
    while after:
        after = await store.count_broadcast(after, before)
    for status in set(Status) - UNFINISHED:
        after = BEFORE_ALL_KEYS
        while after:
            after, deleted = await store.prune(status, after, before, _STEP)
            total += deleted
            await asyncio.sleep(_PAUSE_BETWEEN_STEPS)
    for prune_step in (store.prune_broadcasts, store.prune_rowless_events):
        while await prune_step(before, _STEP):  # noqa: ASYNC110 - a pause, not a poll
            await asyncio.sleep(_PAUSE_BETWEEN_STEPS)
    return total
