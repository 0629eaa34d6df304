"""`tidings dev`."""

from pathlib import Path
from typing import Annotated

import typer


def dev(
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The gateway's port. By default 8000, if it is free.")
    ] = None,
    data_dir: Annotated[
        Path | None, typer.Option(file_okay=False, help="Keep the data and the keys here.")
    ] = None,
) -> None:
    """Run all of Tidings on this machine.

    Starts a private RabbitMQ, PostgreSQL and Mailpit inbox, migrates, and runs a gateway and a worker.
    """
    from tidings.local.stack import run
    from tidings.places import home_directory

    run((data_dir or home_directory() / "dev").expanduser().resolve(), port)
