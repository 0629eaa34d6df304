"""`tidings dlq`: see what failed and why, and mend it."""

from typing import Annotated

import typer

from shared.model.messages import DeadReason
from tidings.commands.options import AsJson, Time, Yes

app = typer.Typer(
    help="List, show, replay or discard dead letters.", no_args_is_help=True, rich_markup_mode=None
)

Ids = Annotated[
    list[str] | None, typer.Argument(metavar="[ID]...", help="Of notifications, messages or letters.")
]
Reason = Annotated[DeadReason | None, typer.Option(case_sensitive=False)]
Name = Annotated[str | None, typer.Option()]
Destination = Annotated[str | None, typer.Option(help="A URL's origin, as in https://hooks.example.com.")]
Cause = Annotated[str | None, typer.Option(help="A group's cause, whole.")]
Everything = Annotated[bool, typer.Option("--all", help="Needed when there is no filter.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count them.")]
ErrorText = Annotated[str | None, typer.Option(help="A part of the error, in any letter case.")]


@app.command("list")
def list_letters(
    ids: Ids = None,
    reason: Reason = None,
    channel: Name = None,
    destination: Destination = None,
    client: Name = None,
    lane: Name = None,
    error: ErrorText = None,
    cause: Cause = None,
    since: Time = None,
    until: Time = None,
    limit: Annotated[int, typer.Option(min=0, help="How many letters to show below the counts.")] = 20,
    everything: Annotated[bool, typer.Option("--all", help="Show every letter.")] = False,
    as_json: AsJson = False,
) -> None:
    """Count dead letters by destination and cause, and show the newest."""
    from tidings import dead_letters as letters

    wanted = letters.wanted(ids, reason, channel, destination, client, lane, error, cause, since, until)
    letters.print_list(wanted, None if everything else limit, as_json)


@app.command()
def show(
    any_id: Annotated[str, typer.Argument(metavar="ID", help="Of a notification, a message or a letter.")],
    client: Name = None,
    as_json: AsJson = False,
) -> None:
    """Show a dead letter with its content and attempts."""
    from tidings import dead_letters as letters

    letters.print_one(any_id.strip(), client, as_json)


@app.command()
def replay(
    ids: Ids = None,
    reason: Reason = None,
    channel: Name = None,
    destination: Destination = None,
    client: Name = None,
    lane: Name = None,
    error: ErrorText = None,
    cause: Cause = None,
    since: Time = None,
    until: Time = None,
    everything: Everything = False,
    lift: Annotated[
        bool,
        typer.Option("--lift-suppressions", help="Of the dead contacts to send to. Opt-outs always stay."),
    ] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Send dead letters again from count 0, skipping contacts already sent. Those that cannot be sent stay."""
    from tidings import dead_letters as letters

    wanted = letters.wanted(ids, reason, channel, destination, client, lane, error, cause, since, until)
    letters.replay(letters.narrowed(wanted, everything), lift=lift, yes=yes, dry_run=dry_run, as_json=as_json)


@app.command()
def discard(
    ids: Ids = None,
    reason: Reason = None,
    channel: Name = None,
    destination: Destination = None,
    client: Name = None,
    lane: Name = None,
    error: ErrorText = None,
    cause: Cause = None,
    since: Time = None,
    until: Time = None,
    everything: Everything = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Give dead letters up. Their notifications stay `failed`."""
    from tidings import dead_letters as letters

    wanted = letters.wanted(ids, reason, channel, destination, client, lane, error, cause, since, until)
    letters.discard(letters.narrowed(wanted, everything), yes=yes, dry_run=dry_run, as_json=as_json)
