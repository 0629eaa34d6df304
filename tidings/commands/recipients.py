"""`tidings recipients`: people from and to files."""

import sys
from dataclasses import asdict
from typing import Annotated, Literal

import typer
from typer import Argument, Option
lazy from pydantic.alias_generators import to_camel

from shared.model.errors import NotFoundError
from tidings.commands.options import AsJson, Exit, open_input
from tidings.operating import print_result, progress
from tidings.terminal import warn
lazy from shared.features.recipients.topics import read_topic
lazy from shared.model.spreadsheet import csv_header
lazy from tidings.recipients import export as exporting
lazy from tidings.recipients.columns import Naming
lazy from tidings.recipients.import_file import FileImport, Summary
lazy from tidings.wiring import Services, operate

app = typer.Typer(help="Import and export the people that you notify.", no_args_is_help=True)

Whose = Annotated[str, Option("--client", help="Whose they are.")]


@app.command("import")
def import_recipients(
    file: Annotated[str, Argument(help="CSV or JSON Lines; - is standard input.")],
    topic: Annotated[list[str] | None, Option(help="Also add them to it. Repeat for more.")] = None,
    column: Annotated[
        list[str] | None,
        Option(
            metavar="HEADER=FIELD",
            help="Read a column as id, name, locale, timeZone, data or a channel such as email; or skip it.",
        ),
    ] = None,
    encoding: Annotated[
        str | None, Option(help="Of a file that is not UTF-8 or UTF-16, as in cp1252.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and count, and change nothing.")] = False,
    client: Whose = "default",
    as_json: AsJson = False,
) -> None:
    """Create or change a recipient for each row. Preferences and opt-outs stay as they are."""
    topics, summary = [read_topic(each, "--topic") for each in topic or ()], Summary()
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise typer.BadParameter("there is no such encoding", param_hint="--encoding") from None

    async def command(services: Services) -> None:
        naming = Naming(services.channels, column or ())
        with services.importer(await services.existing_client(client), dry_run=dry_run) as importer:
            await FileImport(importer, topics, summary).run(source, naming, encoding)

    with open_input(file, "FILE") as source:
        try:
            operate(command)
        except KeyboardInterrupt:
            summary.unavailable = "interrupted"
    lines = [f"{'Dry run, so nothing was saved: ' if dry_run else ''}{summary}"]
    result = {to_camel(name): value for name, value in asdict(summary).items()}
    print_result(result | {"dryRun": dry_run}, as_json, *lines)
    if cause := summary.unavailable or summary.unreadable:
        warn(f"tidings: {cause}")
    if cause or summary.refused:
        if summary.partly_saved_from and not dry_run:
            warn(
                f"Rows from {summary.partly_saved_from} on may be partly saved, and missing from the counts."
            )
        if (summary.saved or summary.partly_saved_from) and not dry_run:
            warn("It is safe to fix the cause and run the same command again.")
        raise typer.Exit(Exit.UNAVAILABLE if summary.unavailable else Exit.REFUSED)


@app.command()
def export(
    kind: Annotated[Literal["jsonl", "csv"], Option("--format", case_sensitive=False)] = "jsonl",
    topic: Annotated[str | None, Option(help="Only its members.")] = None,
    client: Whose = "default",
) -> None:
    """Write recipients to standard output, in a form that imports again unchanged."""
    topic = None if topic is None else read_topic(topic, "--topic")
    encode = exporting.as_csv if kind == "csv" else exporting.as_lines

    async def command(services: Services) -> None:
        header, is_empty = csv_header(exporting.COLUMNS) if kind == "csv" else b"", True
        with progress("Exporting", hidden=sys.stdout.isatty()) as advance:
            async for page in exporting.pages(
                services.recipients, await services.existing_client(client), topic
            ):
                sys.stdout.buffer.write((header if is_empty else b"") + encode(page))
                is_empty = False
                advance(len(page))
        if is_empty and topic:
            raise NotFoundError("there is no topic with this name")
        if is_empty:
            sys.stdout.buffer.write(header)

    operate(command)
