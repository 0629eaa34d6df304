"""`tidings webhook-secret`."""

from typing import Annotated

import typer

from tidings.commands.options import GatewayUrl


def webhook_secret(
    receiver: Annotated[str, typer.Argument(metavar="URL", help="The receiver. Only its origin counts.")],
    client: Annotated[str, typer.Option(metavar="NAME", help="The client that sends them.")] = "default",
    url: GatewayUrl = None,
) -> None:
    """Print the secret that verifies a receiver's webhooks, from the newest TIDINGS_SECRET_KEY."""
    from shared.channels import signing
    from shared.model.errors import InvalidInputError
    from shared.model.fields import read_name
    from shared.model.notification import DEFAULT_CLIENT
    from tidings.client.target import find_secret_key

    try:
        client = read_name(client, "") or DEFAULT_CLIENT
    except InvalidInputError as error:
        raise typer.BadParameter(str(error), param_hint="--client") from None
    secret_key = find_secret_key(url)
    try:
        typer.echo(signing.webhook_secret(secret_key, client, receiver))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="URL") from None
