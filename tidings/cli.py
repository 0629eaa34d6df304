"""The `tidings` command. Commands import what they need when they run, which keeps start-up quick."""

import gc
import sys

import typer

from shared.model.errors import (
    BrokerUnavailableError,
    ConflictError,
    InvalidInputError,
    NotFoundError,
    SetupError,
    StoreUnavailableError,
)
from tidings.commands import (
    broadcasts,
    clients,
    dlq,
    notifications,
    operations,
    recipients,
    services,
    webhooks,
)
from tidings.commands.options import Exit

app = typer.Typer(
    help="A self-hosted notification service that loses nothing it has accepted.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing Rich would double the time that --help takes
)
app.command()(services.dev)
app.command()(notifications.send)
app.command()(notifications.status)
app.command()(broadcasts.broadcast)
app.command()(webhooks.webhook_secret)
app.command()(services.migrate)
app.command()(services.gateway)
app.command()(services.worker)
app.command()(operations.doctor)
app.command()(operations.cancel)
app.command()(operations.retry_now)
app.command()(operations.reconcile)
app.command()(operations.erase)
app.command()(operations.export)
app.add_typer(recipients.app, name="recipients")
app.add_typer(broadcasts.app, name="broadcasts")
app.add_typer(dlq.app, name="dlq")
app.add_typer(clients.app, name="clients")


def main() -> None:
    # Nearly all is freed by reference counting; frequent collections would slow both start-up and sending.
    gc.set_threshold(50_000, 20, 20)
    try:
        app()
    except (SetupError, StoreUnavailableError, BrokerUnavailableError) as error:
        sys.exit(f"tidings: {error}")
    except (InvalidInputError, ConflictError, NotFoundError) as error:
        print(f"tidings: {error}", file=sys.stderr)
        sys.exit(Exit.NOT_FOUND if isinstance(error, NotFoundError) else Exit.REFUSED)
