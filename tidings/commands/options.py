"""Options that several commands take, and how their values are read."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from enum import IntEnum
from typing import Annotated

import typer
from typer import Option

from shared.model.errors import InvalidInputError
from shared.model.moments import parse_moment

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Time = Annotated[str | None, Option(help="An ISO 8601 time or date, or how long ago, as in 2h.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask.")]


class Exit(IntEnum):
    UNAVAILABLE = 1
    REFUSED = 2
    UNSENT = 3
    NOT_FOUND = 4


def open_input(path: str, option: str) -> io.BufferedReader:
    try:
        return open(sys.stdin.fileno() if path == "-" else path, "rb")  # noqa: PTH123
    except OSError as error:
        raise typer.BadParameter(f"{path}: {error.strerror}", param_hint=option) from None


@contextmanager
def reading(option: str | None) -> Iterator[None]:
    """Reports a value that cannot be parsed as a usage error."""
    try:
        yield
    except (ValueError, InvalidInputError) as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def given(text: str | None, option: str | None) -> str | None:
    """An empty filter is most often an unset shell variable. Ignoring it would take in far more than was meant."""
    if text is not None and not text.strip():
        raise typer.BadParameter("it is empty", param_hint=option)
    return text and text.strip()


def not_empty(text: str | None) -> str | None:
    """`given` as an option's callback, whose error is shown with the option's name."""
    return given(text, None)


GatewayUrl = Annotated[
    str | None,
    Option(
        "--url", callback=not_empty, help="The gateway. By default TIDINGS_URL, or a running `tidings dev`."
    ),
]


def name(text: str | None, option: str) -> str | None:
    return (text := given(text, option)) and text.lower()


def moment(text: str | None, option: str) -> datetime | None:
    try:
        return parse_moment(text, date_is_enough=True, ago_is_enough=True) if text is not None else None
    except ValueError as error:
        raise typer.BadParameter(f"it {error}, or a duration such as 2h", param_hint=option) from None
