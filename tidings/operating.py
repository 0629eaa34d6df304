"""What the operator's commands share. They work on PostgreSQL and RabbitMQ directly, so no gateway is needed."""

import asyncio
import os
import sys
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import typer
import uvloop
from pydantic import BaseModel, SecretStr
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from shared.broker.publisher import Publisher
from shared.channels.base import Channel
from shared.db.database import Database
from shared.features.dead_letters.queue import DeadLetterQueue
from shared.model.errors import BrokerUnavailableError, SetupError
from shared.providers.registry import build_channels
from shared.settings import BrokerSettings, DeliverySettings, Section, load
from shared.telemetry.logs import silence_logs
from shared.telemetry.metrics import Metrics
from tidings.discovery import running_devs
from tidings.terminal import aligned, inert_json

_Result = TypeVar("_Result")


class _Servers(Section):
    database_url: SecretStr | None = None
    amqp_url: SecretStr | None = None


def operate(command: Coroutine[Any, Any, _Result]) -> _Result:
    silence_logs()
    try:
        fall_back_on_dev()
        return uvloop.run(command)
    finally:
        command.close()


def fall_back_on_dev() -> None:
    """If the settings name no server, those of a running `tidings dev` are used."""
    if not any(dict(load(_Servers)).values()) and (devs := running_devs()):
        if len(devs) > 1:
            raise SetupError("more than one `tidings dev` is running; stop all but one")
        os.environ.update(devs[0].settings)


def load_channels() -> Mapping[str, Channel]:
    return build_channels(load)


async def sweep_dlq_if_possible(database: Database) -> None:
    """For after the table has been changed, which stands either way."""
    try:
        await sweep_dlq(database)
    except (BrokerUnavailableError, SetupError) as error:
        typer.echo(
            f"tidings: {error}. The dlq queue was left as it is; a worker will bring it into line.", err=True
        )


async def sweep_dlq(database: Database) -> None:
    settings = load(BrokerSettings)
    publisher = Publisher(settings, Metrics())
    publishing = asyncio.create_task(publisher.run())
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(publisher.connected.wait(), 2)
        with progress("Sweeping the dlq queue", None) as advance:
            await DeadLetterQueue(database, settings, publisher).sweep(advance)
    finally:
        publishing.cancel()
        await asyncio.wait([publishing])


@contextmanager
def progress(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda steps: bar.advance(task, steps)


def send_timeout() -> float:
    return load(DeliverySettings).send_timeout


def confirm(question: str, yes: bool) -> None:
    if not yes:
        if not sys.stdin.isatty():
            raise typer.BadParameter(f"{question} Add --yes to go ahead without a terminal.")
        typer.confirm(question, abort=True, err=True)


def print_json(value: Any) -> None:
    typer.echo(inert_json(value.model_dump(mode="json") if isinstance(value, BaseModel) else value))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for line in aligned(["-" if cell is None else cell for cell in row] for row in (header, *rows)):
        typer.echo(line)
