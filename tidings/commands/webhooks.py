"""`tidings webhook-secret`."""

from typing import Annotated

import typer

from tidings.commands.options import GatewayUrl


def webhook_secret(
    receiver: Annotated[str, typer.Argument(metavar="URL", help="The receiver. Only its origin counts.")],
    url: GatewayUrl = None,
) -> None:
    """Print the secret that verifies a receiver's webhooks."""
    from shared.channels import signing
    from shared.model.notification import DEFAULT_CLIENT
    from tidings.client.target import find_secret_key

    secret_key = find_secret_key(url)
    try:
        typer.echo(signing.webhook_secret(secret_key, DEFAULT_CLIENT, receiver))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="URL") from None
