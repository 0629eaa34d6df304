"""The options that `tidings send` and `tidings broadcast` have in common."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from tidings.commands.options import not_empty
lazy from tidings.client import content

Message = Annotated[str | None, Argument(help="Plain text, or - to read it from standard input.")]
Subject = Annotated[str | None, Option(help="One line.")]
Template = Annotated[str | None, Option(metavar="NAME", callback=not_empty, help="In place of MESSAGE.")]
Data = Annotated[
    str | None,
    Option(metavar="JSON", callback=not_empty, help="An object, for a template, a webhook or a push."),
]
Locale = Annotated[str | None, Option(help="The template's wording, as in pt-BR.")]
Attach = Annotated[list[Path] | None, Option(metavar="PATH", help="A file for an email. Repeat for more.")]
Category = Annotated[
    str | None, Option(metavar="NAME", callback=not_empty, help="What preferences and opt-outs apply to.")
]
Channels = Annotated[
    list[str] | None, Option(metavar="NAME", help="Which of a recipient's to use. Repeat for more, in order.")
]
Id = Annotated[
    str | None, Option("--id", callback=not_empty, help="Makes a repeat of this command send nothing.")
]
Lane = Annotated[str | None, Option(callback=not_empty, help="One of TIDINGS_LANES.")]
SendAt = Annotated[str | None, Option(metavar="TIME", callback=not_empty, help="As in 2027-01-02T15:04:05Z.")]
ExpiresAt = Annotated[str | None, Option(metavar="TIME", callback=not_empty, help="Send nothing after it.")]
Strategy = Annotated[
    str | None,
    Option(
        metavar="first|any|all",
        callback=not_empty,
        help="Which of several contacts must be reached. By default the first.",
    ),
]


def require_content(message: str | None, template: str | None) -> None:
    if message is None and not template:
        raise typer.BadParameter("give MESSAGE, or --template NAME")


def read(
    *,
    data: str | None,
    attach: list[Path] | None,
    strategy: str | None,
    **as_given: Any,
) -> dict[str, Any]:
    """The fields of a request, without those that were not given."""
    strategy = strategy and strategy.lower()
    fields = as_given | {
        "data": data and content.read_data(data),
        "attachments": attach and content.read_attachments(attach),
        "strategy": f"send_to_{strategy}_available" if strategy in ("first", "any", "all") else strategy,
    }
    return {name: value for name, value in fields.items() if value}
