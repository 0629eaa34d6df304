"""`tidings broadcast`, which sends one, and `tidings broadcasts`, which acts on one that was sent."""

import uuid
from typing import Annotated, Any

import typer
from typer import Argument, Option

from shared.model.errors import SetupError
from tidings.commands import message as fields
from tidings.commands.options import Exit, GatewayUrl, given, not_empty
from tidings.commands.replies import ReplyAsJson, check_reply, post
from tidings.terminal import escaped_json, warn
lazy from tidings.client import content
lazy from tidings.client.broadcast import controls, describe, follow, path_of, people
lazy from tidings.client.target import find_gateway

app = typer.Typer(help="Show, pause, resume or cancel a broadcast.", no_args_is_help=True)

BroadcastId = Annotated[str, Argument(metavar="ID", help="The broadcast's id.")]


def broadcast(
    message: fields.Message = None,
    topic: Annotated[list[str] | None, Option(help="Reach each member once. Repeat for more.")] = None,
    to: Annotated[list[str] | None, Option(metavar="ID", help="A recipient besides those members.")] = None,
    excluded: Annotated[
        list[str] | None, Option("--except", metavar="ID", help="A member to leave out.")
    ] = None,
    subject: fields.Subject = None,
    template: fields.Template = None,
    data: fields.Data = None,
    locale: fields.Locale = None,
    attach: fields.Attach = None,
    category: fields.Category = None,
    channel: fields.Channels = None,
    broadcast_id: fields.Id = None,
    correlation_id: Annotated[
        str | None, Option(callback=not_empty, help="Groups its notifications with others.")
    ] = None,
    lane: fields.Lane = None,
    send_at: fields.SendAt = None,
    expires_at: fields.ExpiresAt = None,
    strategy: fields.Strategy = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check it and count its people; send nothing.")
    ] = False,
    wait: Annotated[bool, Option(help="Wait until each person has had a first try.")] = True,
    url: GatewayUrl = None,
    as_json: ReplyAsJson = False,
) -> None:
    """Send to every member of some topics, and show its progress."""
    if not (topic or to):
        raise typer.BadParameter("give --topic NAME, or --to ID")
    fields.require_content(message, template)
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
        topics=topic,
        to=to,
        **{"except": excluded},
    )
    body["id"] = broadcast_id or str(uuid.uuid4())
    gateway = find_gateway(url)
    if message is not None:
        body["message"] = content.read_message() if message == "-" else message
    if dry_run:
        plan = check_reply(*gateway.call("POST", "/broadcasts/dry-run", body), {"total"}, as_json)
        known = " This id is already known." if plan.get("repeated") else ""
        typer.echo(escaped_json(plan) if as_json else f"It would reach {people(plan['total'])}.{known}")
        return
    sent = check_reply(*post(gateway, "/broadcasts", body), {"id", "state"}, as_json)
    try:
        sent = follow(gateway, sent) if wait else sent
    except (KeyboardInterrupt, SetupError) as error:
        _show_controls(
            f"Stopped waiting ({str(error) or 'interrupted'}). The broadcast goes on:", body["id"], url
        )
        raise typer.Exit(Exit.UNAVAILABLE) from None
    _print(sent, as_json)
    if sent["state"] not in ("finished", "cancelled"):
        _show_controls("It has not finished:", sent["id"], url)
    # One that is suppressed is a person's choice, and no failure.
    if any(sent["counts"].get(status) for status in ("failed", "expired", "cancelled")):
        raise typer.Exit(Exit.UNSENT)


@app.command()
def show(broadcast_id: BroadcastId, url: GatewayUrl = None, as_json: ReplyAsJson = False) -> None:
    """Show its state and its counts."""
    _act("GET", broadcast_id, "", url, as_json)


@app.command()
def pause(broadcast_id: BroadcastId, url: GatewayUrl = None, as_json: ReplyAsJson = False) -> None:
    """Send no more of it until it is resumed."""
    _act("POST", broadcast_id, "/pause", url, as_json)


@app.command()
def resume(broadcast_id: BroadcastId, url: GatewayUrl = None, as_json: ReplyAsJson = False) -> None:
    """Go on from where it was paused."""
    _act("POST", broadcast_id, "/resume", url, as_json)


@app.command()
def cancel(broadcast_id: BroadcastId, url: GatewayUrl = None, as_json: ReplyAsJson = False) -> None:
    """Cancel all of it that has not been sent."""
    _act("DELETE", broadcast_id, "", url, as_json)


def _act(method: str, broadcast_id: str, action: str, url: str | None, as_json: bool) -> None:
    code, body = find_gateway(url).call(method, path_of(given(broadcast_id, "ID") or "") + action)
    _print(check_reply(code, body, {"id", "state"}, as_json), as_json)


def _print(sent: dict[str, Any], as_json: bool) -> None:
    typer.echo(escaped_json(sent) if as_json else describe(sent))


def _show_controls(headline: str, broadcast_id: str, url: str | None) -> None:
    for line in (headline, *controls(broadcast_id, url)):
        warn(line)
