"""Commands that run or prepare the service itself."""

from enum import StrEnum
from typing import Annotated

import typer

Host = Annotated[str, typer.Option(help="The address to listen on.")]


class Target(StrEnum):
    DB = "db"
    BROKER = "broker"


class Role(StrEnum):
    BATCH = "batch"
    RETRY = "retry"
    RELAY = "relay"


def migrate(
    only: Annotated[Target | None, typer.Option(case_sensitive=False, help="Leave the other alone.")] = None,
    rebuild: Annotated[
        bool,
        typer.Option(
            "--rebuild", help="Apply changed queue settings, keeping every message. Stop the workers first."
        ),
    ] = False,
) -> None:
    """Create or upgrade the tables and the queues. Safe to repeat."""
    from shared.actions.migrate import migrate_broker, migrate_database

    if only is not Target.BROKER:
        typer.echo(f"Database: at revision {migrate_database()}")
    if only is not Target.DB:
        typer.echo(f"Queues: {', '.join(migrate_broker(may_rebuild=rebuild))}")


def gateway(
    host: Host = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8000,
) -> None:
    """Serve the HTTP API."""
    from gateway.main import run

    run(host, port)


def worker(
    only: Annotated[
        Role | None, typer.Option(case_sensitive=False, help="Run one consumer. The relay always runs.")
    ] = None,
    host: Host = "127.0.0.1",
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Serve health and metrics here.")] = None,
) -> None:
    """Send what is queued, route retries and relay the outbox."""
    from worker.main import run

    run(batch=only in (None, Role.BATCH), retry=only in (None, Role.RETRY), host=host, port=port)


def reconcile() -> None:
    """Queue every unfinished notification and dead letter again, after RabbitMQ has lost its data."""
    from shared.actions.reconcile import reconcile

    typer.echo(reconcile())
