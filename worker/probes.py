"""The worker's health and metrics, over HTTP."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from shared.features.clients.access import Keys
from shared.model.errors import SetupError
from shared.monitoring.health import Health
from shared.telemetry.metrics import CONTENT_TYPE


@asynccontextmanager
async def serving_probes(
    host: str,
    port: int,
    health: Callable[[], Awaitable[Health]],
    keys: Keys,
    metrics: Callable[[], Awaitable[bytes]],
) -> AsyncIterator[None]:
    async def live(request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def ready(request: web.Request) -> web.Response:
        found = await health()
        return web.json_response(found.model_dump(), status=found.http_status)

    async def scrape(request: web.Request) -> web.Response:
        if keys.configured(request.headers.get("Authorization", "")) is None:
            raise web.HTTPUnauthorized(
                headers={"WWW-Authenticate": "Bearer"}, text="Send TIDINGS_METRICS_KEY or TIDINGS_API_KEY\n"
            )
        return web.Response(body=await metrics(), headers={"Content-Type": CONTENT_TYPE})

    app = web.Application()
    app.add_routes(
        [web.get("/health/live", live), web.get("/health/ready", ready), web.get("/metrics", scrape)]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise SetupError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        yield
    finally:
        await runner.cleanup()
