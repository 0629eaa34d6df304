"""`tidings clients`: the programs that may call the API."""

from typing import Annotated

import typer
from typer import Argument, Option

from shared.model.units import Rate, parse_duration, parse_rate
from tidings.commands.options import AsJson, reading
from tidings.operating import print_result, table
lazy from shared.features.clients.service import add_client, find_client, revoke_keys, rotate_key
lazy from shared.model.client import Client
lazy from shared.model.fields import read_name
lazy from shared.net.urls import parse_url
lazy from tidings.wiring import Services, operate

app = typer.Typer(help="Add clients, and manage their keys.", no_args_is_help=True)

Name = Annotated[str, Argument(help="Up to 64 of a-z, 0-9, _ . and -")]
RateText = Annotated[str | None, Option("--rate", help="Notifications per period, as in 100/s; or off.")]
CallbackUrl = Annotated[str | None, Option(help="Gets each final status and receipt; or off.")]


@app.command()
def add(name: Name, rate: RateText = None, callback_url: CallbackUrl = None) -> None:
    """Add a client, and print its key. The key is shown only now."""
    client = Client(_name(name), _rate(rate), _url(callback_url))
    typer.echo(operate(lambda services: add_client(services.clients, client)))


@app.command("list")
def list_clients(as_json: AsJson = False) -> None:
    """List the clients."""
    clients = [
        {
            "name": client.name,
            "validKeys": valid_keys,
            "rate": client.rate and str(client.rate),
            "callbackOrigin": client.callback_url and parse_url(client.callback_url).origin,
            "createdAt": created_at.isoformat(timespec="seconds"),
        }
        for client, created_at, valid_keys in operate(lambda services: services.clients.all())
    ]
    text = table(("NAME", "KEYS", "RATE", "CALLBACKS TO", "ADDED"), map(dict.values, clients))
    print_result(clients, as_json, text)


@app.command()
def update(name: Name, rate: RateText = None, callback_url: CallbackUrl = None) -> None:
    """Change a client's rate limit or callback URL."""

    async def change(services: Services) -> None:
        client = await find_client(store := services.clients, _name(name))
        client = client._replace(rate=_rate(rate)) if rate else client
        await store.update(client._replace(callback_url=_url(callback_url)) if callback_url else client)

    operate(change)


@app.command()
def rotate(
    name: Name, overlap: Annotated[str, Option(help="How long the old key goes on working.")] = "24h"
) -> None:
    """Print a new key for a client."""
    with reading("--overlap"):
        seconds = parse_duration("0s" if overlap.strip() == "0" else overlap)
    if seconds > parse_duration("365d"):
        raise typer.BadParameter("it is longer than a year", param_hint="--overlap")
    typer.echo(operate(lambda services: rotate_key(services.clients, _name(name), seconds)))
    typer.echo(f"Its earlier keys stop working in {overlap}.", err=True)


@app.command()
def revoke(name: Name) -> None:
    """Stop all of a client's keys. Its notifications stay, and are still sent."""
    operate(lambda services: revoke_keys(services.clients, _name(name)))


def _name(text: str) -> str:
    if name := read_name(text, "NAME"):
        return name
    raise typer.BadParameter("it is empty", param_hint="NAME")


def _rate(text: str | None) -> Rate | None:
    with reading("--rate"):
        return parse_rate(text) if text and text.lower() != "off" else None


def _url(text: str | None) -> str | None:
    with reading("--callback-url"):
        return parse_url(text.strip()).text if text and text.lower() != "off" else None
