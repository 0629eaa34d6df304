"""The overview: alerts, queues, and what was sent."""

import asyncio
from datetime import timedelta
from typing import Any, Literal

from fastapi import APIRouter, Response

from gateway.console.activity import channels_of, chart_of
from gateway.console.render import page
from gateway.console.visit import Visit
from gateway.http.services import BrokerSettingsDep, IncidentsDep, InspectorDep, OutboxDep, StatisticsDep
from shared.broker.topology import DEAD_QUEUE, lanes_of
from shared.model.errors import BrokerUnavailableError, StoreUnavailableError
from shared.model.filters import ClientFilters

router = APIRouter()

#: Each span, and the width of one bar.
_SPANS = {
    "1h": (timedelta(hours=1), timedelta(minutes=1)),
    "6h": (timedelta(hours=6), timedelta(minutes=5)),
    "24h": (timedelta(hours=24), timedelta(minutes=20)),
}
_MAX_COUNTED = 100_000


class OverviewQuery(ClientFilters):
    span: Literal["1h", "6h", "24h"] = "1h"


@router.get("")
@router.get("/")
async def overview(
    visit: Visit,
    statistics: StatisticsDep,
    incidents: IncidentsDep,
    inspector: InspectorDep,
    outbox: OutboxDep,
    broker: BrokerSettingsDep,
) -> Response:
    """It shows what it can while either server is down, which is when it is needed most."""
    span = visit.filters(OverviewQuery).span
    records, lanes = await asyncio.gather(
        _records(visit, statistics, incidents, *_SPANS[span]),
        _lanes(inspector, outbox, broker) if visit.is_operator else asyncio.sleep(0),
    )
    return page(visit.request, "overview", span=span, spans=list(_SPANS), lanes=lanes, **records)


async def _records(
    visit: Visit, statistics: StatisticsDep, incidents: IncidentsDep, span: timedelta, period: timedelta
) -> dict[str, Any]:
    try:
        rows = await statistics.totals(span, period, visit.scope)
        recent = await incidents.recent() if visit.is_operator else []
        clients = list(await visit.clients())
    except StoreUnavailableError:
        return {}
    return {
        "chart": chart_of(rows, span, period),
        "period": period.total_seconds(),
        "channels": channels_of(rows),
        "alerts": [incident._asdict() for incident in recent if not incident.ended_at],
        "clients": clients,
    }


async def _lanes(
    inspector: InspectorDep, outbox: OutboxDep, broker: BrokerSettingsDep
) -> list[dict[str, Any]] | None:
    try:
        depths = await inspector.depths()
    except BrokerUnavailableError:
        return None
    try:
        in_outbox = (await outbox.overdue(_MAX_COUNTED)).by_lane
        parked = await outbox.count_parked(_MAX_COUNTED)
    except StoreUnavailableError:
        in_outbox, parked = {}, 0

    def queue(name: str, delay: float | None = None) -> dict[str, Any]:
        depth = depths[name]
        return {"name": name, "delay": delay, **(depth._asdict() if depth else {"missing": True})}

    delays = list(enumerate(broker.retry_delays, 1))
    return [
        {
            "name": lane.name,
            "work": queue(lane.work_queue) | {"in_outbox": in_outbox.get(lane.name, 0)},
            "router": queue(lane.router_queue),
            "retries": [queue(lane.retry_queue(number), delay) for number, delay in delays],
            "dead": queue(DEAD_QUEUE),
            "parked": parked,
        }
        for lane in lanes_of(broker)
    ]
