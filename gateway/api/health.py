"""Health and metrics."""

from fastapi import APIRouter, Response

from gateway.http.auth import Caller
from gateway.http.parameters import Services
from gateway.http.problems import RefusedError, documented
from shared.monitoring.health import Health, check_health
from shared.telemetry.metrics import CONTENT_TYPE

router = APIRouter(tags=["health"])


@router.get("/health/live", summary="The process is running")
async def live() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/health/ready", summary="Notifications can be accepted", responses={503: {"model": Health}})
async def ready(runtime: Services, response: Response) -> Health:
    """Without the broker or a provider the gateway still accepts, so it is ready but `degraded`."""
    health = await check_health(runtime.database, {}, {"broker": lambda: runtime.publisher.trouble})
    response.status_code = health.http_status
    return health


@router.get(
    "/metrics",
    summary="Prometheus metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}, **documented()},
)
async def metrics(caller: Caller, runtime: Services) -> Response:
    if not caller.reads_metrics:
        raise RefusedError(403, "Metrics need the operator's key or TIDINGS_METRICS_KEY.")
    return Response(await runtime.scrape(), media_type=CONTENT_TYPE)
