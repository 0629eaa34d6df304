"""Commands that run or prepare the service itself."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from tidings.commands.options import reading
lazy from gateway.main import run as run_gateway
lazy from shared.features.installation.migrate import migrate_broker, migrate_database
lazy from shared.settings import lane_name
lazy from tidings.local.stack import run as run_stack
lazy from tidings.places import home_directory
lazy from tidings.wiring import fall_back_on_dev
lazy from worker.main import Consumers
lazy from worker.main import run as run_worker

Host = Annotated[str, Option(help="The address to listen on.")]
Lanes = list[str] | None
Server = Literal["db", "broker"]
Role = Literal["batch", "retry", "relay"]


def dev(
    port: Annotated[
        int | None, Option(min=1, max=65535, help="The gateway's port. By default 8000, if it is free.")
    ] = None,
    data_dir: Annotated[Path | None, Option(file_okay=False, help="Keep the data and the keys here.")] = None,
) -> None:
    """Run all of Tidings on this machine.

    Starts a private RabbitMQ, PostgreSQL and Mailpit inbox, migrates, and runs a gateway and a worker.
    """
    run_stack((data_dir or home_directory() / "dev").expanduser().resolve(), port)


def migrate(
    only: Annotated[Server | None, Option(case_sensitive=False, help="Leave the other alone.")] = None,
    rebuild: Annotated[
        bool,
        Option(
            "--rebuild", help="Apply changed queue settings, keeping every message. Stop the workers first."
        ),
    ] = False,
    lanes: Annotated[
        Lanes, Option("--lane", help="Also make the retry queues of another program's lane.")
    ] = None,
) -> None:
    """Create or upgrade the tables and the queues. Safe to repeat."""
    fall_back_on_dev()
    if only != "broker":
        typer.echo(f"Database: at revision {migrate_database()}")
    if only != "db":
        typer.echo(f"Queues: {', '.join(migrate_broker(may_rebuild=rebuild, foreign_lanes=_names(lanes)))}")


def gateway(
    host: Host = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535, help="The port to listen on.")] = 8000,
) -> None:
    """Serve the HTTP API."""
    run_gateway(host, port)


def worker(
    only: Annotated[
        Role | None, Option(case_sensitive=False, help="Run one consumer. The relay always runs.")
    ] = None,
    lanes: Annotated[
        Lanes, Option("--lane", help="Serve only this lane. By default, all in TIDINGS_LANES.")
    ] = None,
    host: Host = "127.0.0.1",
    port: Annotated[int | None, Option(min=1, max=65535, help="Serve health and metrics here.")] = None,
) -> None:
    """Send what is queued, route retries and relay the outbox."""
    run_worker(Consumers(only in (None, "batch"), only in (None, "retry"), _names(lanes)), host, port)


def _names(lanes: Lanes) -> list[str]:
    with reading("--lane"):
        return [lane_name(name) for given in lanes or () for name in given.split(",")]
