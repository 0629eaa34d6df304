"""Options that several commands take."""

from typing import Annotated

import typer

GatewayUrl = Annotated[
    str | None, typer.Option("--url", help="The gateway. By default TIDINGS_URL, or a running `tidings dev`.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the gateway's reply as JSON.")]
