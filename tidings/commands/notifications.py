"""`tidings send` and `tidings status`."""

import sys
import uuid
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer
from typer import Argument, Option

from shared.lifecycle.states import UNFINISHED, Status
from shared.model.errors import SetupError
from tidings.client import report
from tidings.commands.options import GatewayUrl, given, reading
from tidings.terminal import escaped, escaped_json
lazy from tidings.client import content
lazy from tidings.client.entries import check_defaults
lazy from tidings.client.gateway import NoAnswerError
lazy from tidings.client.send_file import FileSend
lazy from tidings.client.target import find_gateway

ReplyAsJson = Annotated[bool, Option("--json", help="Print the gateway's reply as JSON.")]


class Exit(IntEnum):
    UNAVAILABLE = 1
    REFUSED = 2
    UNSENT = 3
    NOT_FOUND = 4


_EXIT_OF_PROBLEM = dict.fromkeys((400, 409, 413, 422), Exit.REFUSED) | {404: Exit.NOT_FOUND}


def send(
    message: Annotated[str | None, Argument(help="Plain text, or - to read it from standard input.")] = None,
    to: Annotated[
        list[str] | None,
        Option(
            metavar="CONTACT",
            help="TYPE:ADDRESS, an email address or a webhook's URL. Repeat for the same recipient.",
        ),
    ] = None,
    file: Annotated[
        str | None,
        Option(
            metavar="PATH|-",
            help="Send each notification in a JSON or JSON Lines file. Other options fill in what one lacks. "
            "Running it again sends nothing twice.",
        ),
    ] = None,
    subject: Annotated[str | None, Option(help="One line.")] = None,
    template: Annotated[str | None, Option(metavar="NAME", help="In place of MESSAGE.")] = None,
    data: Annotated[
        str | None, Option(metavar="JSON", help="An object, for a template, a webhook or a push.")
    ] = None,
    locale: Annotated[str | None, Option(help="The template's wording, as in pt-BR.")] = None,
    attach: Annotated[
        list[Path] | None, Option(metavar="PATH", help="A file for an email. Repeat for more.")
    ] = None,
    notification_id: Annotated[
        str | None, Option("--id", help="Makes a repeat of this command send nothing.")
    ] = None,
    correlation_id: Annotated[
        str | None,
        Option(
            help="Names a campaign, for `tidings cancel`. With a new one, --file sends again. "
            "An item with a correlationId of its own stays outside the campaign."
        ),
    ] = None,
    lane: Annotated[str | None, Option(help="One of TIDINGS_LANES.")] = None,
    send_at: Annotated[str | None, Option(metavar="TIME", help="As in 2027-01-02T15:04:05Z.")] = None,
    expires_at: Annotated[str | None, Option(metavar="TIME", help="Send nothing after it.")] = None,
    immediate: Annotated[bool, Option("--immediate", help="Wait for the provider's answer.")] = False,
    strategy: Annotated[
        str, Option(metavar="first|any|all", help="Which of several contacts must be reached.")
    ] = "first",
    url: GatewayUrl = None,
    as_json: ReplyAsJson = False,
) -> None:
    """Send a notification and print its id and status, or send a file of them."""
    strategy = strategy.strip().lower()
    options = {
        "subject": subject,
        "template": template,
        "data": data and content.read_data(data),
        "locale": locale,
        "attachments": attach and content.read_attachments(attach),
        "correlationId": correlation_id and correlation_id.strip(),
        "lane": lane,
        "sendAt": send_at,
        "expiresAt": expires_at,
        "isImmediate": immediate,
        "strategy": f"send_to_{strategy}_available" if strategy in ("first", "any", "all") else strategy,
    }
    fields = {name: value for name, value in options.items() if value}
    if file is not None:
        if message or to or notification_id:
            raise typer.BadParameter("it cannot be given with MESSAGE, --to or --id", param_hint="--file")
        return _send_file(file, fields, url, as_json)
    if not to:
        raise typer.BadParameter("give --to CONTACT, or --file PATH")
    if message is None and not template:
        raise typer.BadParameter("give MESSAGE, or --template NAME")
    with reading("--to"):
        fields["contacts"] = [content.parse_contact(text) for text in to]
    # Chosen here, so that a call whose answer is lost can be repeated safely.
    fields["id"] = notification_id or str(uuid.uuid4())
    return _send_one(message, fields, url, as_json)


def status(
    notification_id: Annotated[str, Argument(metavar="ID", help="The notification's id.")],
    url: GatewayUrl = None,
    as_json: ReplyAsJson = False,
) -> None:
    """Show a notification's status, contacts, attempts and events."""
    quoted = quote(given(notification_id, "ID") or "", safe="", errors="surrogateescape")
    code, body = find_gateway(url).call("GET", f"/notifications/{quoted}")
    _print_reply(code, body, as_json, report.describe)


def _send_one(message: str | None, notification: dict[str, Any], url: str | None, as_json: bool) -> None:
    gateway = find_gateway(url)
    if message is not None:
        notification["message"] = content.read_message() if message == "-" else message
    try:
        code, body = gateway.call("POST", "/notifications", notification)
    except NoAnswerError as error:
        advice = f"It may have been accepted; repeating with --id {escaped(notification['id'])} is safe."
        raise SetupError(f"{error}\n{advice}") from None
    _print_reply(code, body, as_json, report.headline)


def _send_file(path: str, defaults: dict[str, Any], url: str | None, as_json: bool) -> None:
    with reading(None):
        check_defaults(defaults)
    try:
        source = open(sys.stdin.fileno() if path == "-" else path, "rb")  # noqa: PTH123, SIM115
    except OSError as error:
        raise typer.BadParameter(f"{path}: {error.strerror}", param_hint="--file") from None
    with source:
        summary = FileSend(source, as_json=as_json).run(find_gateway(url), defaults)
    if summary.unavailable:
        raise typer.Exit(Exit.UNAVAILABLE)
    if summary.refused or summary.unreadable:
        raise typer.Exit(Exit.REFUSED)
    if summary.unsent:
        raise typer.Exit(Exit.UNSENT)


def _print_reply(code: int, body: dict[str, Any], as_json: bool, describe: Callable[[Any], str]) -> None:
    """Exits with an error unless the reply is about a notification that was sent or still may be."""
    if as_json:
        typer.echo(escaped_json(body))
    if code not in (200, 202, 424) or not {"id", "status"} <= body.keys():
        typer.echo(f"tidings: {escaped(body.get('detail', 'an unexpected reply'))} (HTTP {code})", err=True)
        raise typer.Exit(_EXIT_OF_PROBLEM.get(code, Exit.UNAVAILABLE))
    if not as_json:
        typer.echo(describe(body))
    if body.get("repeated"):
        typer.echo("This id was already known, so nothing was sent again.", err=True)
    if body["status"] not in {Status.SENT, *UNFINISHED}:
        raise typer.Exit(Exit.UNSENT)
