"""`tidings send` and `tidings status`."""

import uuid
from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import quote

import typer
from typer import Argument, Option

from shared.lifecycle.states import UNFINISHED, Status
from tidings.client import report
from tidings.commands import message as fields
from tidings.commands.options import Exit, GatewayUrl, given, not_empty, open_input, reading
from tidings.commands.replies import ReplyAsJson, check_reply, post
from tidings.terminal import escaped_json
lazy from tidings.client import content
lazy from tidings.client.entries import check_defaults
lazy from tidings.client.send_file import FileSend
lazy from tidings.client.target import find_gateway


def send(
    message: fields.Message = None,
    to: Annotated[
        list[str] | None,
        Option(
            metavar="CONTACT",
            help="TYPE:ADDRESS, an email address or a webhook's URL. Repeat for the same recipient.",
        ),
    ] = None,
    recipient: Annotated[
        str | None, Option(metavar="ID", help="A stored recipient, in place of --to.")
    ] = None,
    file: Annotated[
        str | None,
        Option(
            metavar="PATH|-",
            help="Send each notification in a JSON or JSON Lines file. Other options fill in what one lacks. "
            "Running it again sends nothing twice.",
        ),
    ] = None,
    subject: fields.Subject = None,
    template: fields.Template = None,
    data: fields.Data = None,
    locale: fields.Locale = None,
    attach: fields.Attach = None,
    category: fields.Category = None,
    channel: fields.Channels = None,
    notification_id: fields.Id = None,
    correlation_id: Annotated[
        str | None,
        Option(
            callback=not_empty,
            help="Names a campaign, for `tidings cancel`. With a new one, --file sends again. "
            "An item with a correlationId of its own stays outside the campaign.",
        ),
    ] = None,
    lane: fields.Lane = None,
    send_at: fields.SendAt = None,
    expires_at: fields.ExpiresAt = None,
    immediate: Annotated[bool, Option("--immediate", help="Wait for the provider's answer.")] = False,
    strategy: fields.Strategy = None,
    url: GatewayUrl = None,
    as_json: ReplyAsJson = False,
) -> None:
    """Send a notification and print its id and status, or send a file of them."""
    body = fields.read(
        data=data,
        attach=attach,
        strategy=strategy,
        category=category,
        correlationId=correlation_id,
        subject=subject,
        template=template,
        locale=locale,
        channels=channel,
        lane=lane,
        sendAt=send_at,
        expiresAt=expires_at,
        isImmediate=immediate,
        to=given(recipient, "--recipient"),
    )
    if file is not None:
        if message or to or recipient or notification_id:
            cause = "it cannot be given with MESSAGE, --to, --recipient or --id"
            raise typer.BadParameter(cause, param_hint="--file")
        return _send_file(file, body, url, as_json)
    if bool(to) == bool(recipient):
        raise typer.BadParameter("give --to CONTACT, or --file PATH, or --recipient ID, and only one of them")
    fields.require_content(message, template)
    if to:
        with reading("--to"):
            body["contacts"] = [content.parse_contact(text) for text in to]
    body["id"] = notification_id or str(uuid.uuid4())
    gateway = find_gateway(url)
    if message is not None:
        body["message"] = content.read_message() if message == "-" else message
    return _print_reply(*post(gateway, "/notifications", body), as_json, report.headline)


def status(
    notification_id: Annotated[str, Argument(metavar="ID", help="The notification's id.")],
    url: GatewayUrl = None,
    as_json: ReplyAsJson = False,
) -> None:
    """Show a notification's status, contacts, attempts and events."""
    quoted = quote(given(notification_id, "ID") or "", safe="", errors="surrogateescape")
    code, body = find_gateway(url).call("GET", f"/notifications/{quoted}")
    _print_reply(code, body, as_json, report.describe)


def _send_file(path: str, defaults: dict[str, Any], url: str | None, as_json: bool) -> None:
    with reading(None):
        check_defaults(defaults)
    with open_input(path, "--file") as source:
        summary = FileSend(source, as_json=as_json).run(find_gateway(url), defaults)
    if summary.unavailable:
        raise typer.Exit(Exit.UNAVAILABLE)
    if summary.refused or summary.unreadable:
        raise typer.Exit(Exit.REFUSED)
    if summary.unsent:
        raise typer.Exit(Exit.UNSENT)


def _print_reply(code: int, body: dict[str, Any], as_json: bool, describe: Callable[[Any], str]) -> None:
    """Exits with an error unless the reply is about a notification that was sent or still may be."""
    check_reply(code, body, {"id", "status"}, as_json)
    typer.echo(escaped_json(body) if as_json else describe(body))
    if body["status"] not in {Status.SENT, *UNFINISHED}:
        raise typer.Exit(Exit.UNSENT)
