"""The operator's commands for checking, requeueing, cancelling, erasing and exporting."""

import sys
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from shared.model.errors import NotFoundError
from tidings.commands.options import AsJson, Time, Yes, given, moment, name
from tidings.operating import confirm, print_result, progress
from tidings.terminal import escaped
lazy from shared.features.installation.doctor import Finding, Grade, examine
lazy from shared.features.notifications.cancel import Stopped
lazy from shared.features.notifications.store import Search
lazy from shared.features.privacy import export as trail
lazy from tidings.wiring import Services, operate, run

OneClient = Annotated[str | None, Option("--client", help="By default, every client's.")]


def doctor(as_json: AsJson = False) -> None:
    """Check the settings, schema, queues and each channel's credentials."""

    async def command() -> list[Finding]:
        findings = []
        async for finding in examine():
            findings.append(finding)
            if not as_json:
                detail = f"\n{'':20}".join(map(escaped, finding.detail.splitlines()))
                typer.echo(f"{finding.grade:9}{finding.check:11}{detail}")
        return findings

    findings = run(command)
    if as_json:
        print_result(findings, as_json)
    raise typer.Exit(any(finding.grade is Grade.FAULT for finding in findings))


def reconcile() -> None:
    """Queue everything unfinished again, after RabbitMQ has lost its data."""

    async def command(services: Services) -> None:
        count = await services.outbox.requeue_unfinished()
        typer.echo(f"Marked {count:,} unfinished notifications; the workers will queue them.")
        await services.sweep()

    operate(command)


def retry_now(
    channel: Annotated[str | None, Option(help="Only those whose last try failed on this channel.")] = None,
) -> None:
    """Retry at once every notification that waits for a retry."""

    async def command(services: Services) -> int:
        services.check_channel(chosen := name(channel, "--channel"))
        return await services.outbox.retry_now(chosen)

    typer.echo(f"Released {operate(command):,}.")


def cancel(
    notification_id: Annotated[str | None, Argument(metavar="[ID]", help="One notification.")] = None,
    correlation_id: Annotated[str | None, Option(help="Every unfinished one of a campaign.")] = None,
    client: Annotated[str, Option(help="Whose they are.")] = "default",
    as_json: AsJson = False,
) -> None:
    """Cancel a notification, or a whole campaign."""
    if bool(notification_id) == bool(correlation_id):
        raise typer.BadParameter("give either an ID or --correlation-id")
    client = client.strip().lower()

    async def command(services: Services) -> Stopped:
        if notification_id:
            await services.canceller.cancel(client, notification_id.strip())
            return Stopped(cancelled=1)
        with progress("Cancelling") as advance:
            return await services.canceller.cancel_campaign(client, (correlation_id or "").strip(), advance)

    if (stopped := operate(command)) == Stopped():
        raise NotFoundError(f"the client `{client}` has nothing with this correlation id; see --client")
    text = (
        f"Cancelled {stopped.cancelled:,}; {stopped.on_their_way:,} on their way get no further try;"
        f" {stopped.already_finished:,} had already ended."
    )
    print_result(stopped, as_json, text)


def erase(
    contact: Annotated[str, Argument(help="As in email:user@example.com.")],
    client: OneClient = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Cancel what is pending for a person, and scrub their data."""
    confirm("Erase everything for this contact? It cannot be undone.", yes)
    erased = operate(lambda services: services.eraser.erase(contact, name(client, "--client")))
    text = (
        f"Scrubbed {erased.notifications:,} notifications, cancelled {erased.cancelled:,} of them,"
        f" and took them out of {erased.dead_letters:,} dead letters."
    )
    if erased.recipients:
        text += f" Removed the contact from {erased.recipients:,} recipients."
    print_result(erased, as_json, text)


def export(
    kind: Annotated[Literal["jsonl", "csv"], Option("--format", case_sensitive=False)] = "jsonl",
    client: OneClient = None,
    correlation_id: str | None = None,
    since: Time = None,
    until: Time = None,
) -> None:
    """Write the audit trail to standard output."""
    search = Search(
        client=name(client, "--client"),
        correlation_id=given(correlation_id, "--correlation-id"),
        since=moment(since, "--since"),
        until=moment(until, "--until"),
    )

    async def command(services: Services) -> None:
        async for chunk in trail.export(services.reporter, search, trail.Format(kind)):
            sys.stdout.buffer.write(chunk)

    operate(command)
