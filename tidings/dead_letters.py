"""The questions and the output of `tidings dlq`."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

import typer

from shared.features.dead_letters.replay import Changed, Replayed, Skip
from shared.features.dead_letters.service import Causes, DeadLetterDetail, DeadLetters, DeadLetterView
from shared.features.dead_letters.store import DeadLetterFilter
from shared.model.errors import NotFoundError
from tidings.client import report
from tidings.operating import confirm, print_result, progress, table
from tidings.terminal import escaped
from tidings.wiring import Services

_PAGE = 1000


async def print_list(services: Services, wanted: DeadLetterFilter, limit: int | None, as_json: bool) -> None:
    """A page at a time, also for JSON, which is still one document."""
    services.check_channel(wanted.channel)
    causes, pages = await services.dead_letters.causes(wanted), _pages(services.dead_letters, wanted, limit)
    if not as_json:
        _print_causes(causes)
        async for page in pages:
            typer.echo("\n" + _table(page))
        return
    typer.echo(causes.model_dump_json(ensure_ascii=True).removesuffix("}") + ',"items":[', nl=False)
    separator = "\n"
    async for page in pages:
        typer.echo(separator + ",\n".join(each.model_dump_json(ensure_ascii=True) for each in page), nl=False)
        separator = ",\n"
    typer.echo("\n]}")


def print_one(found: DeadLetterDetail, as_json: bool) -> None:
    detail = found.notification
    history = ["", report.describe(detail.model_dump(mode="json"))] if detail else []
    print_result(
        found, as_json, _table([found]), *history, "", escaped(detail.message if detail else found.body)
    )


@dataclass
class Change:
    """Shows what a replay or a discard would change, asks, and reports."""

    services: Services
    wanted: DeadLetterFilter
    yes: bool
    dry_run: bool
    as_json: bool

    async def replay(self, lift: bool) -> None:
        total, dead_letters = await self._announce(), self.services.dead_letters

        async def run(dry_run: bool) -> Replayed:
            with progress("Checking" if dry_run else "Replaying", total) as advance:
                return await dead_letters.replay(
                    self.wanted, lift_suppressions=lift, dry_run=dry_run, advance=advance
                )

        result = await run(dry_run=self.dry_run or not self.yes)
        if result.count and not (self.dry_run or self.yes):
            lifting = f", lift {result.lifted:,} suppressions" if result.lifted else ""
            skipping = f", and skip {result.skipped:,} that cannot be sent" if result.skipped else ""
            confirm(f"Replay {result.count:,} dead letters{lifting}{skipping}?")
            result = await run(dry_run=False)
        result.dry_run = self.dry_run
        await self._finish(result, *_describe(result))

    async def discard(self) -> None:
        if (total := await self._announce()) and not self.dry_run:
            confirm(f"Discard {total:,} dead letters?", self.yes)
        with progress("Discarding", total) as advance:
            result = await self.services.dead_letters.discard(
                self.wanted, dry_run=self.dry_run, advance=advance
            )
        await self._finish(result, f"{'Would discard' if self.dry_run else 'Discarded'} {result.count:,}.")

    async def _announce(self) -> int:
        self.services.check_channel(self.wanted.channel)
        causes = await self.services.dead_letters.causes(self.wanted)
        if self.wanted.ids and not causes.total:
            raise NotFoundError("there is no dead letter with such an id")
        if not self.as_json:
            _print_causes(causes)
        return causes.total

    async def _finish(self, result: Changed, *lines: str) -> None:
        if not (result.count or self.dry_run):
            # An earlier run may have been killed before its sweep.
            await self.services.try_sweep()
        print_result(result.model_dump(exclude={"queue_agrees"}), self.as_json, *lines)


def _describe(result: Replayed) -> Iterator[str]:
    replayed, lifted, skipped = (
        ("Would replay", "Would lift", "Would skip") if result.dry_run else ("Replayed", "Lifted", "Skipped")
    )
    yield f"{replayed} {result.count:,}."
    if result.lifted:
        yield f"{lifted} {result.lifted:,} suppressions."
    for each in result.skip_reasons:
        examples = escaped(", ".join(each.examples)) + (", …" if each.count > len(each.examples) else "")
        hint = " Add --lift-suppressions." if each.reason is Skip.SUPPRESSED else ""
        yield f"{skipped} {each.count:,}, {each.reason} ({examples}): {each.explanation}{hint}"


async def _pages(
    dead_letters: DeadLetters, wanted: DeadLetterFilter, limit: int | None
) -> AsyncIterator[list[DeadLetterView]]:
    cursor = None
    while size := _PAGE if limit is None else min(_PAGE, limit):
        page = await dead_letters.page(wanted, cursor, size)
        if page.items:
            yield page.items
        if (cursor := page.next_cursor) is None:
            return
        limit = limit and limit - size


def _print_causes(causes: Causes) -> None:
    typer.echo(f"{causes.total:,} dead letters" if causes.total else "No dead letters.")
    if causes.groups:
        rows = [
            (f"{g.count:,}", g.reason, g.channel, g.destination, f"{g.latest:%F %T}Z", g.cause)
            for g in causes.groups
        ]
        typer.echo(table(("COUNT", "REASON", "CHANNEL", "DESTINATION", "LATEST", "CAUSE"), rows))


def _table(dead_letters: list[DeadLetterView]) -> str:
    rows = [
        (f"{e.died_at:%F %T}Z", e.id, e.message_id, e.client, e.reason, e.channel, e.destination, e.error)
        for e in dead_letters
    ]
    return table(("DIED", "DEAD LETTER", "ID", "CLIENT", "REASON", "CHANNEL", "DESTINATION", "ERROR"), rows)
