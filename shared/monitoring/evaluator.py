"""Opens and ends incidents. Every gateway and worker runs this; only the holder of the lease evaluates."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from shared.broker.inspector import Inspector
from shared.broker.publisher import Publisher
from shared.broker.topology import Lane
from shared.db.database import Database
from shared.db.leader_lease import LeaderLease
from shared.delivery.statistics.store import Statistics
from shared.lifecycle.outbox import Outbox
from shared.model.errors import BrokerUnavailableError, StoreUnavailableError
from shared.model.messages import DeadLetterGroup
from shared.monitoring import conditions
from shared.monitoring.conditions import Condition
from shared.monitoring.incidents import Incidents
from shared.monitoring.write_check import check_writes
from shared.settings import AlertSettings
from shared.telemetry.logs import get_logger

LEADER_LEASE = 7.0

log = get_logger("Alert")


@dataclass
class AlertEvaluator:
    database: Database
    inspector: Inspector
    publisher: Publisher
    lanes: list[Lane]
    dead_letters_since: Callable[[datetime], Awaitable[list[DeadLetterGroup]]]
    settings: AlertSettings

    def __post_init__(self) -> None:
        self._lease = LeaderLease(self.database, "watch", LEADER_LEASE)
        self._incidents, self._statistics = Incidents(self.database), Statistics(self.database)
        self._present_since: dict[str, float] = {}
        self._absent_since: dict[str, float] = {}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(conditions.interval(self.settings.alert_window))
            # In every process, since its jobs wait for writes to work again, and only this check shows that.
            with suppress(StoreUnavailableError):
                await check_writes(self.database)
            with suppress(StoreUnavailableError):
                if await self._lease.hold():
                    await self._evaluate()
                else:
                    self._present_since, self._absent_since = {}, {}

    async def _evaluate(self) -> None:
        summaries = {each.name: each.summary for each in await self._incidents.recent() if not each.ended_at}
        found = {each.name: each for each in await self._conditions("backlog" in summaries)}
        now, debounce = time.monotonic(), conditions.debounce(self.settings.alert_window)
        unknown = conditions.NEED_BROKER if conditions.BROKER_DOWN in found else ()
        absent = summaries.keys() - found.keys() - set(unknown)
        self._present_since = {name: self._present_since.get(name, now) for name in found}
        self._absent_since = {name: self._absent_since.get(name, now) for name in absent}
        lasting = [
            name for name, since in self._present_since.items() if now - since >= found[name].must_last
        ]
        opening = [name for name in lasting if name not in summaries]
        ending = [name for name, since in self._absent_since.items() if now - since >= debounce]
        reworded = [name for name in found if name in summaries and summaries[name] != found[name].summary]
        if opening or reworded or ending:
            await self._incidents.change({name: found[name].summary for name in opening + reworded}, ending)
        if opening or ending:
            log.warning("Incidents have changed", opened=opening, ended=ending)

    async def _conditions(self, has_backlog: bool) -> list[Condition]:
        window = self.settings.alert_window
        span = timedelta(seconds=window)
        recent = await self.dead_letters_since(datetime.now(UTC) - span)
        found = [
            *conditions.dead_letters(recent, window),
            *conditions.channels(await self._statistics.channel_health(), window),
        ]
        try:
            depths = await self.inspector.depths()
        except BrokerUnavailableError as error:
            return [*found, conditions.broker_down(str(error), window)]
        if failure := self.publisher.failure:
            found.append(conditions.broker_down(failure, window))
        waiting = sum(depth.messages for lane in self.lanes if (depth := depths[lane.work_queue]))
        overdue = await Outbox(self.database).overdue(self.settings.alert_backlog + 1)
        totals = await self._statistics.totals(span, span) if waiting or overdue.entries else []
        calls = sum(total.number for total in totals if total.channel)
        # It ends well below where it began, so that it does not flap.
        threshold = self.settings.alert_backlog * (0.5 if has_backlog else 1)
        found += conditions.consumers(depths, self.lanes, window)
        return [*found, *conditions.pace(waiting, overdue, calls, threshold, window)]
