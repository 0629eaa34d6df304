"""`tidings webhook-secret`."""

from typing import Annotated

import typer
from typer import Argument, Option

from shared.model.errors import NotFoundError, SetupError
from tidings.commands.options import GatewayUrl, given, reading
from tidings.terminal import escaped
lazy from shared.model.fields import read_name
lazy from shared.model.notification import DEFAULT_CLIENT
lazy from shared.providers.webhook import signing
lazy from shared.settings import load
lazy from tidings.client.target import find_gateway, find_secret_key
lazy from tidings.wiring import ServerUrls, operate


def webhook_secret(
    receiver: Annotated[
        str,
        Argument(metavar="URL", help="The receiver. A bare origin's secret holds for all of its URLs."),
    ],
    client: Annotated[str, Option(metavar="NAME", help="The client that sends them.")] = "default",
    url: GatewayUrl = None,
) -> None:
    """Print the secret that verifies a receiver's webhooks, from the newest TIDINGS_SECRET_KEY."""
    with reading("--client"):
        client = read_name(given(client, "--client"), "")
    secret_key = find_secret_key(url)
    with reading("URL"):
        secret = signing.webhook_secret(secret_key, client, receiver)
    if client != DEFAULT_CLIENT:
        _require_client(client, url)
    typer.echo(secret)


def _require_client(name: str, url: str | None) -> None:
    """A misspelt name would give a secret that verifies nothing."""
    try:
        if not url and load(ServerUrls).database_url:
            exists = operate(lambda services: services.clients.exists(name))
        else:
            exists = _is_known_to_gateway(name, url)
    except SetupError as error:
        raise SetupError(f"cannot check that the client `{name}` exists: {error}") from None
    if not exists:
        raise NotFoundError(f"there is no client `{name}`; `tidings clients list` shows them")


def _is_known_to_gateway(name: str, url: str | None) -> bool:
    gateway = find_gateway(url)
    # A cheap read that answers 404 for an unknown client, and that the client's own key opens too.
    code, body = gateway.call("GET", f"/suppressions?limit=1&client={name}")
    detail = str(body.get("detail"))
    if code != 200 and not (code == 404 and f"`{name}`" in detail):
        raise SetupError(f"{gateway.url} answered {code}: {escaped(detail)}")
    return code == 200
