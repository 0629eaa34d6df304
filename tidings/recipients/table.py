"""The header and the rows of a CSV file as spreadsheets save it, read in bounded memory."""

import csv
import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from tidings.client.items import NOT_TEXT, UNDECODED, Item, Position, UnreadableError

_SEPARATORS = ",;\t|"
_DECLARED = re.compile(r'"?sep=(.)"?[,;\s]*', re.IGNORECASE)
_EMAIL = re.compile(r"\w@\w")
_LINES_ABOVE_HEADER = 50
_LONGEST_LINE = 250_000


class Table(NamedTuple):
    header: list[str]
    line: int
    #: Each value is a list of cells.
    rows: Iterator[Item]


def read_table(text: io.TextIOBase, recognised: Callable[[list[str]], int]) -> Table:
    """The header is the first of the rows that have the most `recognised` cells."""
    lines = _lines(text)
    head = list(islice(lines, _LINES_ABOVE_HEADER))
    if head and (head[0].startswith(("PK\x03\x04", "\udcd0\udccf")) or "\x00" in head[0]):
        raise UnreadableError("the file is not text; save a workbook as CSV")
    if not "".join(head).strip():
        raise UnreadableError("the file is empty")
    declared = _DECLARED.fullmatch(head[0]) if head else None
    found = [
        (_rank(cells, count), position.number, -len(cells), separator)
        for separator in (declared[1] if declared else _SEPARATORS)
        for position, cells, _ in _records(head, separator)
        if cells and (count := recognised(cells)) and not any(map(_EMAIL.search, cells))
    ]
    if not found:
        if any(map(UNDECODED.search, head)):
            raise UnreadableError(f"the file {NOT_TEXT}")
        raise UnreadableError(
            f"no header with a column such as `id`, `email` or `phone` is in the first {_LINES_ABOVE_HEADER} "
            "lines; add one, or name a column with --column 'HEADER=email'"
        )
    _, line, _, separator = min(found)
    records = _records(chain(head[line - 1 :], lines), separator, line)
    header = next(records).value
    return Table(header, line, _rows(records, header, separator))


def _rank(cells: list[str], recognised: int) -> tuple[bool, int]:
    """Lowest for the likeliest header. One word alone, or a number, suggests a title such as `Phone,555 0100`."""
    are_words = [any(map(str.isalpha, cell)) for cell in cells if any(map(str.isalnum, cell))]
    return sum(are_words) == 1, (not all(are_words)) - recognised


def _lines(text: io.TextIOBase) -> Iterator[str]:
    for line in iter(partial(text.readline, _LONGEST_LINE), ""):
        if len(line) == _LONGEST_LINE:
            raise UnreadableError(f"the file has a line of {_LONGEST_LINE:,} characters or more")
        # Files that were joined keep their byte order marks.
        yield line.removeprefix("\ufeff")


def _records(lines: Iterable[str], separator: str, number: int = 1) -> Iterator[Item]:
    source, again, taken = iter(lines), deque[str](), list[str]()

    def take() -> str:
        taken.append(line := again.popleft() if again else next(source, ""))
        return line

    while True:
        try:
            for cells in csv.reader(iter(take, ""), delimiter=separator, skipinitialspace=True, strict=True):
                position, whole = Position("line", number), "".join(taken)
                number += len(taken)
                taken.clear()
                if not whole.isascii() and UNDECODED.search(whole):
                    yield Item(position, fault=f"{NOT_TEXT}, or give --encoding")
                else:
                    yield Item(position, list(map(str.strip, cells)))
            return
        except csv.Error:
            # A stray quote takes in the lines after it, which are rows of their own.
            yield Item(Position("line", number), fault="has a quote that is not closed, or too long a cell")
            again.extendleft(filter(None, reversed(taken[1:])))
            taken.clear()
            number += 1


def _rows(records: Iterator[Item], header: list[str], separator: str) -> Iterator[Item]:
    # A spreadsheet pads every row to the widest.
    width = max(index for index, name in enumerate(header, 1) if name)
    for record in records:
        position, cells, fault = record
        if fault:
            yield record
        elif not any(cells) or cells == header:
            continue
        elif any(cells[width:]):
            yield Item(
                position, fault=f"has more cells than the header; quote a cell that holds {separator!r}"
            )
        elif len(cells) == 1 < width and "@" not in cells[0]:
            yield Item(
                position, fault=f"has one cell, and the header has {width}, with {separator!r} between"
            )
        else:
            yield record
