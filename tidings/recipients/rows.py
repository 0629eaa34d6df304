"""The rows of a CSV or JSON file, each as the body of a PATCH."""

import io
import re
from collections.abc import Callable, Generator, Iterator
from functools import lru_cache
from itertools import chain

from shared.model.errors import InvalidInputError
from shared.model.fields import kind_of
from shared.model.spreadsheet import LOST_VALUE, unescaped
from tidings.client.items import Item, UnreadableError, decoded, json_items
from tidings.recipients.columns import SKIP, Column, Naming, fields_of
from tidings.recipients.table import read_table

#: It starts as JSON, or a later line does.
_JSON = re.compile(r'\A\s*(?:\{|\[\s*(?:[{\]]|\Z))|\n\{"\w')
_OBJECTS_AHEAD = 1000
_KEYS_SHOWN = 100


def read_rows(
    source: io.BufferedReader,
    naming: Naming,
    encoding: str | None = None,
    on_header: Callable[[list[Column]], None] = lambda _: None,
) -> Generator[Item]:
    with decoded(source, encoding) as text:
        is_json = _JSON.search(source.peek().decode(text.encoding, "ignore").lstrip("\ufeff"))
        yield from (_objects if is_json else _table)(text, naming, on_header)


def _objects(
    text: io.TextIOWrapper, naming: Naming, on_header: Callable[[list[Column]], None]
) -> Iterator[Item]:
    shown: set[Column] = set()

    @lru_cache(256)
    def columns_of(keys: tuple[str, ...]) -> list[Column]:
        columns = naming.columns(keys)
        if len(shown) < _KEYS_SHOWN and (new := [c for c in columns if c.header and c not in shown]):
            shown.update(new)
            on_header(new)
        return columns

    items = json_items(text)
    for position, value, fault in chain(_until_choices_are_met(items, naming), items):
        if fault or not isinstance(value, dict):
            yield Item(position, fault=fault or f"must be a JSON object, not {kind_of(value)}")
            continue
        try:
            yield Item(position, fields_of(columns_of(tuple(value)), list(value.values())))
        except InvalidInputError as error:
            yield Item(position, fault=str(error))


def _until_choices_are_met(items: Iterator[Item], naming: Naming) -> list[Item]:
    """Reads ahead, so that a mistyped --column is refused before anything is saved."""
    head, unmet = list[Item](), naming.unmet_choices(())
    while unmet and len(head) < _OBJECTS_AHEAD and (item := next(items, None)):
        head.append(item)
        unmet &= naming.unmet_choices(item.value if isinstance(item.value, dict) else ())
    if unmet and head:
        raise UnreadableError(f"--column names `{min(unmet)}`, which is no key up to {head[-1].position}")
    return head


def _table(
    text: io.TextIOWrapper, naming: Naming, on_header: Callable[[list[Column]], None]
) -> Iterator[Item]:
    header, line, rows = read_table(text, naming.recognised)
    if unmet := naming.unmet_choices(header):
        raise UnreadableError(f"--column names `{min(unmet)}`, which the header lacks")
    try:
        # A column with no name, such as the row numbers that pandas writes, is not read.
        columns = [each if each.header else Column("", SKIP) for each in naming.columns(header)]
    except InvalidInputError as error:
        raise UnreadableError(f"line {line}: {error}") from None
    on_header(columns)
    unusable = naming.unusable(columns)
    exact = [index for index, column in enumerate(columns) if column.field in ("id", "sms")]
    for position, cells, fault in rows:
        if fault:
            yield Item(position, fault=fault)
            continue
        cells += [""] * (len(columns) - len(cells))
        # Only once it has a value: an export has an `sms` column wherever it was made.
        for index, cause in unusable:
            if cells[index]:
                raise UnreadableError(f"{position}: {cause}")
        try:
            for index in exact:
                _check_not_lost(columns[index], cells[index])
            yield Item(position, fields_of(columns, list(map(unescaped, cells))))
        except InvalidInputError as error:
            yield Item(position, fault=str(error))


def _check_not_lost(column: Column, cell: str) -> None:
    """Many rows may have the same, which would make them one person."""
    if LOST_VALUE.fullmatch(cell):
        cause = f"`{cell}` is not the real value; save the column as text, and leave unknown cells empty"
        raise InvalidInputError.of(column.header, cause)
