"""How things stand: alerts, queues, and what was sent."""

import asyncio
from datetime import timedelta
from typing import Any, Literal

from fastapi import APIRouter, Response

from gateway.console.activity import channels_of, chart_of
from gateway.console.render import page
from gateway.console.visit import Visit
from gateway.http.parameters import ClientFilters
from shared.broker.topology import DEAD_QUEUE, lanes_of
from shared.model.errors import BrokerUnavailableError, StoreUnavailableError
from shared.runtime import Runtime

router = APIRouter()

#: Each span, and the width of one bar.
_SPANS = {
    "1h": (timedelta(hours=1), timedelta(minutes=1)),
    "6h": (timedelta(hours=6), timedelta(minutes=5)),
    "24h": (timedelta(hours=24), timedelta(minutes=20)),
}


class Shown(ClientFilters):
    span: Literal["1h", "6h", "24h"] = "1h"


@router.get("")
@router.get("/")
async def overview(visit: Visit) -> Response:
    """It shows what it can while either server is down, which is when it is needed most."""
    span = visit.filters(Shown).span
    records, lanes = await asyncio.gather(
        _records(visit, *_SPANS[span]), _lanes(visit.runtime) if visit.is_operator else asyncio.sleep(0)
    )
    return page(visit.request, "overview", span=span, spans=list(_SPANS), lanes=lanes, **records)


async def _records(visit: Visit, span: timedelta, period: timedelta) -> dict[str, Any]:
    try:
        tallies = await visit.runtime.statistics.tallies(span, period, visit.scope)
        incidents = await visit.runtime.incidents.recent() if visit.is_operator else []
        clients = list(await visit.clients())
    except StoreUnavailableError:
        return {}
    return {
        "chart": chart_of(tallies, span, period),
        "period": period.total_seconds(),
        "channels": channels_of(tallies),
        "alerts": [incident._asdict() for incident in incidents if not incident.ended_at],
        "clients": clients,
    }


async def _lanes(runtime: Runtime) -> list[dict[str, Any]] | None:
    try:
        depths = await runtime.inspector.survey()
    except BrokerUnavailableError:
        return None

    def queue(name: str, delay: float | None = None) -> dict[str, Any]:
        depth = depths[name]
        return {"name": name, "delay": delay, **(depth._asdict() if depth else {"missing": True})}

    delays = list(enumerate(runtime.broker_settings.retry_delays, 1))
    return [
        {
            "name": lane.name,
            "work": queue(lane.work_queue),
            "router": queue(lane.router_queue),
            "retries": [queue(lane.retry_queue(number), delay) for number, delay in delays],
            "dead": queue(DEAD_QUEUE),
        }
        for lane in lanes_of(runtime.broker_settings)
    ]
