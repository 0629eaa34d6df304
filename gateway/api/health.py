"""Health and metrics."""

from fastapi import APIRouter, Response

from gateway.http.auth import IdentityDep
from gateway.http.problems import COMMON_PROBLEMS, HttpError
from gateway.http.services import DatabaseDep, PublisherDep, ScrapeDep
from shared.monitoring.health import Health, check_health
from shared.telemetry.metrics import CONTENT_TYPE

router = APIRouter(tags=["health"])


@router.get("/health/live", summary="The process is running")
async def check_liveness() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/health/ready", summary="Notifications can be accepted", responses={503: {"model": Health}})
async def check_readiness(database: DatabaseDep, publisher: PublisherDep, response: Response) -> Health:
    """Without the broker or a provider the gateway still accepts, so it is ready but `degraded`."""
    health = await check_health(database, {}, {"broker": lambda: publisher.failure})
    response.status_code = health.http_status
    return health


@router.get(
    "/metrics",
    summary="Prometheus metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}, **COMMON_PROBLEMS},
)
async def show_metrics(identity: IdentityDep, scrape: ScrapeDep) -> Response:
    if not identity.reads_metrics:
        raise HttpError(403, "Metrics need the operator's key or TIDINGS_METRICS_KEY.")
    return Response(await scrape(), media_type=CONTENT_TYPE)
