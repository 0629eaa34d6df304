"""`tidings send` and `tidings status`."""

import sys
import uuid
from enum import IntEnum
from typing import Annotated, Any
from urllib.parse import quote

import typer

from shared.model.errors import SetupError
from shared.model.status import UNFINISHED, Status
from tidings.client import report
from tidings.client.contacts import parse_contact
from tidings.commands.options import AsJson, GatewayUrl
from tidings.terminal import inert, inert_json


class Exit(IntEnum):
    UNAVAILABLE = 1
    REFUSED = 2
    UNSENT = 3
    NOT_FOUND = 4


_EXIT_OF_PROBLEM = dict.fromkeys((400, 409, 413, 422), Exit.REFUSED) | {404: Exit.NOT_FOUND}


def send(
    message: Annotated[str, typer.Argument(help="Plain text, or - to read it from standard input.")],
    to: Annotated[
        list[str],
        typer.Option(
            metavar="CONTACT",
            help="TYPE:ADDRESS, an email address or a webhook's URL. Repeat for the same recipient.",
        ),
    ],
    subject: Annotated[str | None, typer.Option(help="One line.")] = None,
    notification_id: Annotated[
        str | None, typer.Option("--id", help="Makes a repeat of this command send nothing.")
    ] = None,
    immediate: Annotated[bool, typer.Option("--immediate", help="Wait for the provider's answer.")] = False,
    strategy: Annotated[
        str, typer.Option(metavar="first|any|all", help="Which of several contacts must be reached.")
    ] = "first",
    url: GatewayUrl = None,
    as_json: AsJson = False,
) -> None:
    """Send a notification, and print its id and status."""
    from tidings.client.gateway import NoAnswerError
    from tidings.client.target import find_gateway

    try:
        contacts = [parse_contact(text) for text in to]
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--to") from None
    gateway = find_gateway(url)
    strategy = strategy.strip().lower()
    # Chosen here, so that a call whose answer is lost can be repeated safely.
    notification_id = notification_id or str(uuid.uuid4())
    notification = {
        "id": notification_id,
        "contacts": contacts,
        "message": _read_message() if message == "-" else message,
        "isImmediate": immediate,
        "strategy": f"send_to_{strategy}_available" if strategy in ("first", "any", "all") else strategy,
        "subject": subject,
    }
    try:
        code, body = gateway.call("POST", "/notifications", notification)
    except NoAnswerError as error:
        advice = f"It may have been accepted; repeating with --id {inert(notification_id)} is safe."
        raise SetupError(f"{error}\n{advice}") from None
    _check(code, body, as_json)
    typer.echo(inert_json(body) if as_json else report.headline(body))
    _exit_if_unsent(body)


def status(
    notification_id: Annotated[str, typer.Argument(metavar="ID", help="The notification's id.")],
    url: GatewayUrl = None,
    as_json: AsJson = False,
) -> None:
    """Show a notification's status, contacts and attempts."""
    from tidings.client.target import find_gateway

    if not notification_id.strip():
        raise typer.BadParameter("it is empty", param_hint="ID")
    path = f"/notifications/{quote(notification_id.strip(), safe='', errors='surrogateescape')}"
    code, body = find_gateway(url).call("GET", path)
    _check(code, body, as_json)
    typer.echo(inert_json(body) if as_json else "\n".join(report.describe(body)))
    _exit_if_unsent(body)


def _read_message() -> str:
    from shared.model.notification import MAX_MESSAGE_LENGTH

    with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as stdin:
        try:
            text = stdin.read(MAX_MESSAGE_LENGTH + 2).removesuffix("\n")
        except UnicodeDecodeError:
            raise typer.BadParameter("standard input is not UTF-8 text") from None
    if len(text) > MAX_MESSAGE_LENGTH:
        raise typer.BadParameter(f"standard input is longer than {MAX_MESSAGE_LENGTH:,} characters")
    return text


def _check(code: int, body: dict[str, Any], as_json: bool) -> None:
    """Exits unless the reply is about a notification."""
    if code in (200, 202, 424) and {"id", "status"} <= body.keys():
        return
    if as_json:
        typer.echo(inert_json(body))
    typer.echo(f"tidings: {inert(body.get('detail', 'an unexpected reply'))} (HTTP {code})", err=True)
    raise typer.Exit(_EXIT_OF_PROBLEM.get(code, Exit.UNAVAILABLE))


def _exit_if_unsent(notification: dict[str, Any]) -> None:
    if notification["status"] not in {Status.SENT, *UNFINISHED}:
        raise typer.Exit(Exit.UNSENT)
