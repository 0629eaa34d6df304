"""The operator's commands for mending, cancelling, erasing and exporting."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from tidings.commands.options import AsJson, Time, Yes, given, moment, name

OneClient = Annotated[str | None, typer.Option("--client", help="By default, every client's.")]


class ExportFormat(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


def doctor(as_json: AsJson = False) -> None:
    """Check the settings, schema, queues and each channel's credentials."""
    from shared.features.installation.doctor import Finding, Grade, examine
    from tidings.operating import operate, print_json
    from tidings.terminal import inert

    async def command() -> list[Finding]:
        findings = []
        async for finding in examine():
            findings.append(finding)
            if not as_json:
                detail = f"\n{'':20}".join(map(inert, finding.detail.splitlines()))
                typer.echo(f"{finding.grade:9}{finding.check:11}{detail}")
        return findings

    findings = operate(command())
    if as_json:
        print_json([finding.model_dump() for finding in findings])
    raise typer.Exit(any(finding.grade is Grade.FAULT for finding in findings))


def reconcile() -> None:
    """Queue everything unfinished again, after RabbitMQ has lost its data."""
    from shared.db.database import open_database
    from shared.lifecycle.outbox import Outbox
    from tidings.operating import operate, sweep_dlq

    async def command() -> None:
        async with open_database() as database:
            count = await Outbox(database).requeue_unfinished()
            typer.echo(f"Marked {count:,} unfinished notifications; the workers will queue them.")
            await sweep_dlq(database)

    operate(command())


def retry_now(
    channel: Annotated[
        str | None, typer.Option(help="Only those whose last try failed on this channel.")
    ] = None,
) -> None:
    """Retry at once every notification that waits for a retry."""
    from shared.channels.contacts import channel_named
    from shared.db.database import open_database
    from shared.lifecycle.outbox import Outbox
    from tidings.operating import load_channels, operate

    async def command() -> int:
        channels = load_channels()
        async with open_database() as database:
            if chosen := name(channel, "--channel"):
                channel_named(chosen, channels, "--channel")
            return await Outbox(database).retry_now(chosen)

    typer.echo(f"Released {operate(command()):,}.")


def cancel(
    notification_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="One notification.")] = None,
    correlation_id: Annotated[str | None, typer.Option(help="Every unfinished one of a campaign.")] = None,
    client: Annotated[str, typer.Option(help="Whose they are.")] = "default",
    as_json: AsJson = False,
) -> None:
    """Cancel a notification, or a whole campaign."""
    from shared.db.database import open_database
    from shared.features.notifications.cancel import Canceller, Stopped
    from shared.model.errors import NotFoundError
    from tidings.operating import operate, print_json, progress, send_timeout, sweep_dlq_if_possible

    if bool(notification_id) == bool(correlation_id):
        raise typer.BadParameter("give either an ID or --correlation-id")
    client = client.strip().lower()

    async def command() -> Stopped:
        async with open_database() as database:
            if notification_id:
                if await Canceller(database, send_timeout()).cancel(client, notification_id.strip()):
                    await sweep_dlq_if_possible(database)
                return Stopped(cancelled=1)
            with progress("Cancelling", None) as advance:
                return await Canceller(database, send_timeout()).cancel_campaign(
                    client, (correlation_id or "").strip(), advance
                )

    stopped = operate(command())
    if stopped == Stopped():
        raise NotFoundError(f"the client `{client}` has nothing with this correlation id; see --client")
    if as_json:
        print_json(stopped)
    else:
        typer.echo(
            f"Cancelled {stopped.cancelled:,}; {stopped.on_their_way:,} on their way get no further try;"
            f" {stopped.already_finished:,} had already ended."
        )


def erase(
    contact: Annotated[str, typer.Argument(help="As in email:user@example.com.")],
    client: OneClient = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Cancel what is pending for a person, and scrub their data."""
    from shared.db.database import open_database
    from shared.features.privacy.erase import Erased, Eraser
    from tidings.operating import (
        confirm,
        load_channels,
        operate,
        print_json,
        send_timeout,
        sweep_dlq_if_possible,
    )

    async def command() -> Erased:
        channels = load_channels()
        async with open_database() as database:
            erased = await Eraser(database, channels, send_timeout()).erase(contact, name(client, "--client"))
            if erased.dead_letters:
                await sweep_dlq_if_possible(database)
            return erased

    confirm("Erase everything for this contact? It cannot be undone.", yes)
    erased = operate(command())
    if as_json:
        print_json(erased)
    else:
        typer.echo(
            f"Scrubbed {erased.notifications:,} notifications, cancelled {erased.cancelled:,} of them,"
            f" and took them out of {erased.dead_letters:,} dead letters."
        )


def export(
    kind: Annotated[ExportFormat, typer.Option("--format", case_sensitive=False)] = ExportFormat.JSONL,
    client: OneClient = None,
    correlation_id: str | None = None,
    since: Time = None,
    until: Time = None,
) -> None:
    """Write the audit trail to standard output."""
    from shared.db.database import open_database
    from shared.features.notifications.report import Reporter
    from shared.features.notifications.store import Lookup, Search
    from shared.features.privacy import export as trail
    from tidings.operating import load_channels, operate

    search = Search(
        client=name(client, "--client"),
        correlation_id=given(correlation_id, "--correlation-id"),
        since=moment(since, "--since"),
        until=moment(until, "--until"),
    )

    async def command() -> None:
        channels = load_channels()
        async with open_database() as database:
            lookup = Lookup(database)
            async for chunk in trail.export(Reporter(lookup, channels), lookup, search, trail.Format(kind)):
                sys.stdout.buffer.write(chunk)

    operate(command())
