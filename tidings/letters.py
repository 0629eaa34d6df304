"""The work and the output of `tidings dlq`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import typer

from shared.actions.letters import Causes, Letters, LetterView
from shared.actions.report import Reporter
from shared.channels.contacts import channel_named
from shared.model.errors import NotFoundError
from shared.model.status import DeadReason
from shared.store.database import Database, open_database
from shared.store.letters import LetterFilter, LetterStore
from shared.store.lookup import Lookup
from tidings.client import report
from tidings.commands.options import given, moment, name
from tidings.operating import (
    confirm,
    open_channels,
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
    client: str | None,
    lane: str | None,
    error: str | None,
    since: str | None,
    until: str | None,
) -> LetterFilter:
    return LetterFilter(
        ids=[given(each, "ID") or "" for each in ids or ()],
        client=name(client, "--client"),
        reason=reason,
        channel=name(channel, "--channel"),
        lane=name(lane, "--lane"),
        error=given(error, "--error"),
        since=moment(since, "--since"),
        until=moment(until, "--until"),
    )


def print_list(chosen: LetterFilter, limit: int | None, as_json: bool) -> None:
    async def command() -> None:
        async with _open(chosen) as (_, letters):
            causes = await letters.causes(chosen)
            await (_list_as_json if as_json else _list_as_text)(causes, _pages(letters, chosen, limit))

    operate(command())


def print_one(any_id: str, client: str | None, as_json: bool) -> None:
    async def command() -> None:
        async with _open(LetterFilter()) as (_, letters):
            letter = await letters.show(any_id, name(client, "--client"))
        if as_json:
            return print_json(letter)
        _print_letters([letter])
        if letter.notification:
            typer.echo("\n" + "\n".join(report.describe(letter.notification.model_dump(mode="json"))))
        return typer.echo(f"\n{inert(letter.notification.message if letter.notification else letter.body)}")

    operate(command())


def change(verb: str, chosen: LetterFilter, *, yes: bool, dry_run: bool, as_json: bool) -> None:
    async def command() -> int:
        async with _open(chosen) as (database, letters):
            pinned = chosen.pinned()
            causes = await letters.causes(pinned)
            if chosen.ids and not causes.total:
                raise NotFoundError("there is no dead letter with such an id")
            if not as_json:
                _print_causes(causes)
            if dry_run:
                return causes.total
            if causes.total:
                confirm(f"{verb.title()} {causes.total:,} dead letters?", yes)
            with progress(f"{verb.title()}ing", causes.total) as advance:
                count = await (letters.replay if verb == "replay" else letters.discard)(pinned, advance)
            # Also when nothing matched: an earlier run may have been killed between the two steps.
            await sweep_dlq_if_possible(database)
            return count

    count = operate(command())
    if as_json:
        print_json({"count": count, "dryRun": dry_run})
    else:
        typer.echo(f"Would {verb} {count:,}." if dry_run else f"{verb.title()}ed {count:,}.")


@asynccontextmanager
async def _open(chosen: LetterFilter) -> AsyncIterator[tuple[Database, Letters]]:
    async with open_database() as database, open_channels() as channels:
        if chosen.channel:
            channel_named(chosen.channel, channels, "--channel")
        yield database, Letters(LetterStore(database), Reporter(Lookup(database), channels))


async def _pages(
    letters: Letters, chosen: LetterFilter, limit: int | None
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
        rows = [(f"{g.count:,}", g.reason, g.channel, f"{g.latest:%F %T}Z", g.cause) for g in causes.groups]
        print_table(("COUNT", "REASON", "CHANNEL", "LATEST", "CAUSE"), rows)


def _print_letters(letters: list[LetterView]) -> None:
    rows = [
        (f"{e.died_at:%F %T}Z", e.id, e.message_id, e.client, e.reason, e.channel, e.error) for e in letters
    ]
    print_table(("DIED", "LETTER", "ID", "CLIENT", "REASON", "CHANNEL", "ERROR"), rows)
