"""How the operator's commands ask and print. Slow imports wait until they are needed."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer
lazy from pydantic_core import to_jsonable_python
lazy from rich.console import Console
lazy from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

from tidings.terminal import aligned, escaped_json


@contextmanager
def progress(
    title: str, total: int | None = None, *, hidden: bool = False
) -> Iterator[Callable[[int], None]]:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with _bar(columns, hidden) as bar:
        task = bar.add_task(title, total=total)
        yield lambda steps: bar.advance(task, steps)


def percent_bar(*, hidden: bool = False) -> Progress:
    """A task's description stands beside it."""
    description = TextColumn("{task.description}", markup=False)
    return _bar((BarColumn(), TaskProgressColumn(), description, TimeRemainingColumn()), hidden)


def _bar(columns: Iterable[Any], hidden: bool) -> Progress:
    console, disable = Console(stderr=True, soft_wrap=True), hidden or not sys.stderr.isatty()
    return Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=disable)


def confirm(question: str, yes: bool = False) -> None:
    if not yes:
        if not sys.stdin.isatty():
            raise typer.BadParameter(f"{question} Add --yes to go ahead without a terminal.")
        typer.confirm(question, abort=True, err=True)


def print_result(value: Any, as_json: bool, *lines: str) -> None:
    typer.echo(escaped_json(to_jsonable_python(value)) if as_json else "\n".join(lines))


def table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    return "\n".join(aligned(["-" if cell is None else cell for cell in row] for row in (header, *rows)))
