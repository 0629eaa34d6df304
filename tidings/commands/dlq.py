"""`tidings dlq`: see what failed and why, and replay or discard it."""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from typing import Annotated, Any

import typer
from typer import Argument, Option

from shared.model.messages import DeadReason
from tidings.commands.options import AsJson, Time, Yes, given, moment, name, reading
lazy from shared.features.dead_letters.filters import read_destination
lazy from shared.features.dead_letters.store import DeadLetterFilter
lazy from tidings.dead_letters import Change, print_list, print_one
lazy from tidings.wiring import operate

app = typer.Typer(help="List, show, replay or discard dead letters.", no_args_is_help=True)

#: An alias is evaluated on use, so reading a signature does not import the store.
type Wanted = DeadLetterFilter
Everything = Annotated[bool, Option("--all", help="Needed when there is no filter.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only count them.")]
Lift = Annotated[
    bool, Option("--lift-suppressions", help="Of the dead contacts to send to. Opt-outs always stay.")
]


def _read_filter(
    ids: Annotated[
        list[str] | None,
        Argument(metavar="[ID]...", help="Of notifications, messages or dead letters."),
    ] = None,
    reason: Annotated[DeadReason | None, Option(case_sensitive=False)] = None,
    channel: str | None = None,
    destination: Annotated[
        str | None, Option(help="A URL's origin, as in https://hooks.example.com.")
    ] = None,
    client: str | None = None,
    lane: str | None = None,
    error: Annotated[str | None, Option(help="A part of the error, in any letter case.")] = None,
    cause: Annotated[str | None, Option(help="A group's cause, whole.")] = None,
    since: Time = None,
    until: Time = None,
) -> Wanted:
    with reading("--destination"):
        origin = (text := given(destination, "--destination")) and read_destination(text)
    return DeadLetterFilter(
        ids=[given(each, "ID") or "" for each in ids or ()],
        client=name(client, "--client"),
        reason=reason,
        channel=name(channel, "--channel"),
        destination=origin,
        lane=name(lane, "--lane"),
        error=given(error, "--error"),
        cause=given(cause, "--cause"),
        since=moment(since, "--since"),
        until=moment(until, "--until"),
    )


def _with_filter(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no shared options, so this puts those of `_read_filter` in place of the first parameter."""
    shared, (_, *own) = signature(_read_filter).parameters, signature(command).parameters.values()

    @wraps(command)
    def run(**options: Any) -> None:
        command(_read_filter(**{each: options.pop(each) for each in shared}), **options)

    run.__signature__, run.__annotations__ = Signature([*shared.values(), *own]), {}  # type: ignore[attr-defined]
    return run


@app.command("list")
@_with_filter
def list_dead_letters(
    wanted: Wanted,
    limit: Annotated[int, Option(min=0, help="How many dead letters to show below the counts.")] = 20,
    everything: Annotated[bool, Option("--all", help="Show every dead letter.")] = False,
    as_json: AsJson = False,
) -> None:
    """Count dead letters by destination and cause, and show the newest."""
    operate(lambda services: print_list(services, wanted, None if everything else limit, as_json))


@app.command()
def show(
    any_id: Annotated[str, Argument(metavar="ID", help="Of a notification, a message or a dead letter.")],
    client: str | None = None,
    as_json: AsJson = False,
) -> None:
    """Show a dead letter with its content and attempts."""
    found = operate(lambda services: services.dead_letters.show(any_id.strip(), name(client, "--client")))
    print_one(found, as_json)


@app.command()
@_with_filter
def replay(
    wanted: Wanted,
    everything: Everything = False,
    lift: Lift = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Send dead letters again from count 0, skipping contacts already sent. Those that cannot be sent stay."""
    _require_filter(wanted, everything)
    operate(lambda services: Change(services, wanted.pinned(), yes, dry_run, as_json).replay(lift))


@app.command()
@_with_filter
def discard(
    wanted: Wanted,
    everything: Everything = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Discard dead letters. Their notifications stay `failed`."""
    _require_filter(wanted, everything)
    operate(lambda services: Change(services, wanted.pinned(), yes, dry_run, as_json).discard())


def _require_filter(wanted: Wanted, everything: bool) -> None:
    if not (everything or any(wanted)):
        raise typer.BadParameter("give ids, a filter, or --all")
