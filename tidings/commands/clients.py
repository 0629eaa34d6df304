"""`tidings clients`: the programs that may call the API."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from shared.model.units import Rate, parse_duration, parse_rate
from tidings.commands.options import AsJson

if TYPE_CHECKING:
    from shared.features.clients.store import ClientStore

app = typer.Typer(help="Add clients, and manage their keys.", no_args_is_help=True, rich_markup_mode=None)

Name = Annotated[str, typer.Argument(help="Up to 64 of a-z, 0-9, _ . and -")]
RateText = Annotated[
    str | None, typer.Option("--rate", help="Notifications per period, as in 100/s; or off.")
]
CallbackUrl = Annotated[str | None, typer.Option(help="Gets each final status and receipt; or off.")]
_Result = TypeVar("_Result")


@app.command()
def add(name: Name, rate: RateText = None, callback_url: CallbackUrl = None) -> None:
    """Add a client, and print its key. The key is shown only now."""
    from shared.features.clients.service import add_client
    from shared.model.client import Client

    client = Client(_name(name), _rate(rate), _url(callback_url))
    typer.echo(_with_store(lambda store: add_client(store, client)))


@app.command("list")
def list_clients(as_json: AsJson = False) -> None:
    """List the clients."""
    from shared.net.urls import parse_url
    from tidings.operating import print_json, print_table

    clients = [
        {
            "name": client.name,
            "validKeys": valid_keys,
            "rate": client.rate and str(client.rate),
            "callbackOrigin": client.callback_url and parse_url(client.callback_url).origin,
            "createdAt": created_at.isoformat(timespec="seconds"),
        }
        for client, created_at, valid_keys in _with_store(lambda store: store.all())
    ]
    if as_json:
        print_json(clients)
    else:
        print_table(
            ("NAME", "KEYS", "RATE", "CALLBACKS TO", "ADDED"), [list(client.values()) for client in clients]
        )


@app.command()
def update(name: Name, rate: RateText = None, callback_url: CallbackUrl = None) -> None:
    """Change a client's rate limit or callback URL."""
    from shared.features.clients.service import find_client

    async def change(store: "ClientStore") -> None:
        client = await find_client(store, _name(name))
        client = client._replace(rate=_rate(rate)) if rate else client
        await store.update(client._replace(callback_url=_url(callback_url)) if callback_url else client)

    _with_store(change)


@app.command()
def rotate(
    name: Name, overlap: Annotated[str, typer.Option(help="How long the old key goes on working.")] = "24h"
) -> None:
    """Print a new key for a client."""
    from shared.features.clients.service import rotate_key

    seconds = _read(parse_duration, "0s" if overlap.strip() == "0" else overlap, "--overlap")
    if seconds > parse_duration("365d"):
        raise typer.BadParameter("it is longer than a year", param_hint="--overlap")
    typer.echo(_with_store(lambda store: rotate_key(store, _name(name), seconds)))
    typer.echo(f"Its earlier keys stop working in {overlap}.", err=True)


@app.command()
def revoke(name: Name) -> None:
    """Stop all of a client's keys. Its notifications stay, and are still sent."""
    from shared.features.clients.service import revoke_keys

    _with_store(lambda store: revoke_keys(store, _name(name)))


def _with_store(action: Callable[["ClientStore"], Awaitable[_Result]]) -> _Result:
    from shared.db.database import open_database
    from shared.features.clients.store import ClientStore
    from tidings.operating import operate

    async def command() -> _Result:
        async with open_database() as database:
            return await action(ClientStore(database))

    return operate(command())


def _name(text: str) -> str:
    from shared.model.fields import read_name

    if name := read_name(text, "NAME"):
        return name
    raise typer.BadParameter("it is empty", param_hint="NAME")


def _rate(text: str | None) -> Rate | None:
    return _read(parse_rate, text, "--rate") if text and text.lower() != "off" else None


def _url(text: str | None) -> str | None:
    from shared.net.urls import parse_url

    return _read(parse_url, text.strip(), "--callback-url").text if text and text.lower() != "off" else None


def _read(parse: Callable[[str], _Result], text: str, option: str) -> _Result:
    try:
        return parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None
