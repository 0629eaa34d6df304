"""The work and the output of `tidings dlq`."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import typer

from shared.channels.base import Channel
from shared.channels.contacts import channel_named
from shared.db.database import Database, open_database
from shared.features.dead_letters.replay import Replay, Replayed, Skip
from shared.features.dead_letters.service import Causes, DeadLetters, LetterView, read_destination
from shared.features.dead_letters.store import DeadLetterFilter, DeadLetterStore
from shared.features.notifications.report import Reporter
from shared.features.notifications.store import Lookup
from shared.model.errors import NotFoundError
from shared.model.messages import DeadReason
from shared.settings import LaneSettings, load
from tidings.client import report
from tidings.commands.options import given, moment, name
from tidings.operating import (
    confirm,
    load_channels,
    operate,
    print_json,
    print_table,
    progress,
    sweep_dlq_if_possible,
)
from tidings.terminal import inert

_PAGE = 1000


def wanted(
    ids: list[str] | None,
    reason: DeadReason | None,
    channel: str | None,
    destination: str | None,
    client: str | None,
    lane: str | None,
    error: str | None,
    cause: str | None,
    since: str | None,
    until: str | None,
) -> DeadLetterFilter:
    try:
        origin = (text := given(destination, "--destination")) and read_destination(text)
    except ValueError as fault:
        raise typer.BadParameter(str(fault), param_hint="--destination") from None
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


def narrowed(chosen: DeadLetterFilter, everything: bool) -> DeadLetterFilter:
    if not (everything or any(chosen)):
        raise typer.BadParameter("give ids, a filter, or --all")
    return chosen


def print_list(chosen: DeadLetterFilter, limit: int | None, as_json: bool) -> None:
    async def command() -> None:
        async with _open(chosen) as (_, _, letters):
            causes = await letters.causes(chosen)
            await (_list_as_json if as_json else _list_as_text)(causes, _pages(letters, chosen, limit))

    operate(command())


def print_one(any_id: str, client: str | None, as_json: bool) -> None:
    async def command() -> None:
        async with _open(DeadLetterFilter()) as (_, _, letters):
            letter = await letters.show(any_id, name(client, "--client"))
        if as_json:
            return print_json(letter)
        _print_letters([letter])
        if letter.notification:
            typer.echo("\n" + "\n".join(report.describe(letter.notification.model_dump(mode="json"))))
        return typer.echo(f"\n{inert(letter.notification.message if letter.notification else letter.body)}")

    operate(command())


def replay(chosen: DeadLetterFilter, *, lift: bool, yes: bool, dry_run: bool, as_json: bool) -> None:
    async def command() -> Replayed:
        async with _open(chosen) as (database, channels, letters):
            pinned, lanes = chosen.pinned(), load(LaneSettings).lanes
            total = await _announce(letters, pinned, as_json)

            async def run(title: str, dry_run: bool) -> Replayed:
                replay = Replay(database, channels, lanes, lift_suppressions=lift, dry_run=dry_run)
                with progress(title, total) as advance:
                    return await replay.run(pinned, advance)

            if dry_run:
                return await run("Checking", dry_run=True)
            if yes or _confirm_replay(plan := await run("Checking", dry_run=True)):
                replayed = await run("Replaying", dry_run=False)
            else:
                replayed = plan.model_copy(update={"dry_run": False})
            # Also when nothing matched: an earlier run may have been killed between the two steps.
            await sweep_dlq_if_possible(database)
            return replayed

    replayed = operate(command())
    if as_json:
        return print_json(replayed)
    verbs = ("Would replay", "Would lift", "Would skip") if dry_run else ("Replayed", "Lifted", "Skipped")
    typer.echo(f"{verbs[0]} {replayed.count:,}.")
    if replayed.lifted:
        typer.echo(f"{verbs[1]} {replayed.lifted:,} suppressions.")
    for each in replayed.skip_reasons:
        examples = inert(", ".join(each.examples)) + (", …" if each.count > len(each.examples) else "")
        hint = " Add --lift-suppressions." if each.reason is Skip.SUPPRESSED else ""
        typer.echo(f"{verbs[2]} {each.count:,}, {each.reason} ({examples}): {each.explanation}{hint}")
    return None


def discard(chosen: DeadLetterFilter, *, yes: bool, dry_run: bool, as_json: bool) -> None:
    async def command() -> int:
        async with _open(chosen) as (database, _, letters):
            pinned = chosen.pinned()
            total = await _announce(letters, pinned, as_json)
            if dry_run:
                return total
            if total:
                confirm(f"Discard {total:,} dead letters?", yes)
            with progress("Discarding", total) as advance:
                count = await letters.discard(pinned, advance)
            await sweep_dlq_if_possible(database)
            return count

    count = operate(command())
    if as_json:
        print_json({"count": count, "dryRun": dry_run})
    else:
        typer.echo(f"Would discard {count:,}." if dry_run else f"Discarded {count:,}.")


async def _announce(letters: DeadLetters, chosen: DeadLetterFilter, as_json: bool) -> int:
    """Shows what is about to change, and counts it."""
    causes = await letters.causes(chosen)
    if chosen.ids and not causes.total:
        raise NotFoundError("there is no dead letter with such an id")
    if not as_json:
        _print_causes(causes)
    return causes.total


def _confirm_replay(plan: Replayed) -> bool:
    """False if there is nothing to ask."""
    if plan.count:
        lifting = f", lift {plan.lifted:,} suppressions" if plan.lifted else ""
        skipping = f", and skip {plan.skipped:,} that cannot be sent" if plan.skipped else ""
        confirm(f"Replay {plan.count:,} dead letters{lifting}{skipping}?", yes=False)
    return bool(plan.count)


@asynccontextmanager
async def _open(
    chosen: DeadLetterFilter,
) -> AsyncIterator[tuple[Database, Mapping[str, Channel], DeadLetters]]:
    channels = load_channels()
    async with open_database() as database:
        if chosen.channel:
            channel_named(chosen.channel, channels, "--channel")
        yield database, channels, DeadLetters(DeadLetterStore(database), Reporter(Lookup(database), channels))


async def _pages(
    letters: DeadLetters, chosen: DeadLetterFilter, limit: int | None
) -> AsyncIterator[list[LetterView]]:
    cursor = None
    while size := _PAGE if limit is None else min(_PAGE, limit):
        page = await letters.page(chosen, cursor, size)
        yield page.items
        if (cursor := page.next_cursor) is None:
            return
        limit = limit and limit - size


async def _list_as_text(causes: Causes, pages: AsyncIterator[list[LetterView]]) -> None:
    _print_causes(causes)
    async for page in pages:
        if page:
            typer.echo()
            _print_letters(page)


async def _list_as_json(causes: Causes, pages: AsyncIterator[list[LetterView]]) -> None:
    """One document, written a page at a time."""
    typer.echo(causes.model_dump_json(ensure_ascii=True).removesuffix("}") + ',"items":[', nl=False)
    separator = "\n"
    async for page in pages:
        if page:
            typer.echo(
                separator + ",\n".join(each.model_dump_json(ensure_ascii=True) for each in page), nl=False
            )
            separator = ",\n"
    typer.echo("\n]}")


def _print_causes(causes: Causes) -> None:
    typer.echo(f"{causes.total:,} dead letters" if causes.total else "No dead letters.")
    if causes.groups:
        rows = [
            (f"{g.count:,}", g.reason, g.channel, g.destination, f"{g.latest:%F %T}Z", g.cause)
            for g in causes.groups
        ]
        print_table(("COUNT", "REASON", "CHANNEL", "DESTINATION", "LATEST", "CAUSE"), rows)


def _print_letters(letters: list[LetterView]) -> None:
    rows = [
        (f"{e.died_at:%F %T}Z", e.id, e.message_id, e.client, e.reason, e.channel, e.destination, e.error)
        for e in letters
    ]
    print_table(("DIED", "LETTER", "ID", "CLIENT", "REASON", "CHANNEL", "DESTINATION", "ERROR"), rows)
