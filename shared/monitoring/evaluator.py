"""Opens and ends incidents. Every gateway and worker runs this; one of them at a time does the looking."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from shared.broker.inspector import Inspector
from shared.broker.publisher import Publisher
from shared.broker.topology import Lane
from shared.db.database import Database
from shared.db.leader_lease import LeaderLease
from shared.delivery.statistics.store import Statistics
from shared.features.dead_letters.store import DeadLetterFilter, DeadLetterStore
from shared.model.errors import BrokerUnavailableError, StoreUnavailableError
from shared.monitoring import conditions
from shared.monitoring.conditions import Condition
from shared.monitoring.incidents import Incidents
from shared.monitoring.write_check import check_writes
from shared.settings import AlertSettings
from shared.telemetry.logs import get_logger

LEADER_LEASE = 7.0

log = get_logger("Alert")


class AlertEvaluator:
    def __init__(
        self,
        database: Database,
        inspector: Inspector,
        publisher: Publisher,
        lanes: list[Lane],
        settings: AlertSettings,
    ) -> None:
        self._database = database
        self._inspector = inspector
        self._publisher = publisher
        self._lanes = lanes
        self._settings = settings
        self._lease = LeaderLease(database, "watch", LEADER_LEASE)
        self._incidents = Incidents(database)
        self._letters = DeadLetterStore(database)
        self._statistics = Statistics(database)
        self._present_since: dict[str, float] = {}
        self._absent_since: dict[str, float] = {}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(conditions.tick(self._settings.alert_window))
            # In every process, since its relay waits for writes to work again whether or not anyone asks.
            with suppress(StoreUnavailableError):
                await check_writes(self._database)
            with suppress(StoreUnavailableError):
                if await self._lease.hold():
                    await self._look()
                else:
                    self._present_since, self._absent_since = {}, {}

    async def _look(self) -> None:
        summaries = {each.name: each.summary for each in await self._incidents.recent() if not each.ended_at}
        open_names = summaries.keys()
        found = {each.name: each for each in await self._conditions("backlog" in open_names)}
        now = time.monotonic()
        unknown = conditions.SEEN_THROUGH_BROKER if conditions.BROKER_DOWN in found else ()
        self._present_since = {name: self._present_since.get(name, now) for name in found}
        self._absent_since = {
            name: self._absent_since.get(name, now)
            for name in open_names - found.keys()
            if name not in unknown
        }
        opening = {
            name: each.summary
            for name, each in found.items()
            if name not in open_names and now - self._present_since[name] >= each.must_last
        }
        calm = conditions.blip(self._settings.alert_window)
        ending = [name for name, since in self._absent_since.items() if now - since >= calm]
        reworded = {
            name: each.summary
            for name, each in found.items()
            if summaries.get(name, each.summary) != each.summary
        }
        if opening or reworded or ending:
            await self._incidents.change(opening | reworded, ending)
        if opening or ending:
            log.warning("Incidents have changed", opened=list(opening), ended=ending)

    async def _conditions(self, has_backlog: bool) -> list[Condition]:
        window = self._settings.alert_window
        span = timedelta(seconds=window)
        recent, _ = await self._letters.groups(DeadLetterFilter(since=datetime.now(UTC) - span), 1000)
        found = [
            *conditions.dead_letters(recent, window),
            *conditions.channels(await self._statistics.channel_health(), window),
        ]
        try:
            depths = await self._inspector.survey()
        except BrokerUnavailableError as error:
            return [*found, conditions.broker_down(str(error), window)]
        if trouble := self._publisher.trouble:
            found.append(conditions.broker_down(trouble, window))
        waiting = sum(depth.messages for lane in self._lanes if (depth := depths[lane.work_queue]))
        overdue = await self._statistics.overdue(self._settings.alert_backlog + 1)
        tallies = await self._statistics.tallies(span, span) if waiting or overdue.entries else []
        calls = sum(tally.number for tally in tallies if tally.channel)
        # It ends well below where it began, so that it does not flap.
        threshold = self._settings.alert_backlog * (0.5 if has_backlog else 1)
        found += conditions.consumers(depths, self._lanes, window)
        return [*found, *conditions.flow(waiting, overdue, calls, threshold, window)]
