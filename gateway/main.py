"""Runs the gateway, and stops it in order: take no more, finish inline sends, publish what is left, close."""

import asyncio
import signal
import socket
from contextlib import nullcontext, suppress
from functools import partial

import uvicorn

from gateway.app import create_app
from gateway.http.connections import KEEP_ALIVE, BoundedProtocol, close_stalled
from shared.broker.admin import administer
from shared.broker.reconnect import CONNECT_TIMEOUT
from shared.model.errors import SetupError
from shared.runtime import in_background, open_runtime, run_service
from shared.settings import BrokerSettings, GatewaySettings, load
from shared.telemetry.logs import get_logger


def run(host: str, port: int) -> None:
    run_service("gateway", partial(_serve, host, port))


async def _serve(host: str, port: int) -> None:
    load(GatewaySettings)
    log = get_logger("Shutdown")
    async with open_runtime("gateway", _check_queues) as runtime:
        config = uvicorn.Config(
            create_app(runtime),
            http=BoundedProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE,
            timeout_graceful_shutdown=round(runtime.delivery_settings.send_timeout) + 1,
        )
        server = uvicorn.Server(config)
        # uvicorn would raise the signal again once it has stopped, before the runtime has closed.
        server.capture_signals = nullcontext  # type: ignore[method-assign, assignment]

        def stop() -> None:
            log.info("The gateway is stopping")
            server.should_exit = True
            runtime.delivery.stop()
            runtime.streams.stop()

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop)
        listener = _listen(host, port)
        get_logger("Bootstrap").info("The gateway has started", host=host, port=port)
        async with in_background(close_stalled(server.server_state.connections)):
            await server.serve([listener])
        with suppress(TimeoutError):
            await asyncio.wait_for(runtime.inline.finish(), 2)
    log.info("The gateway has stopped")


async def _check_queues(settings: BrokerSettings) -> None:
    async with administer(settings, timeout=CONNECT_TIMEOUT) as admin:
        await admin.require(lane.work_queue for lane in admin.lanes)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SetupError(f"cannot listen on {host}:{port}: {error.strerror}") from None
