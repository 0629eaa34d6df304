"""The items of a JSON or JSON Lines file of any length, read in bounded memory."""

import io
import json
import os
import re
import stat
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import ijson

from shared.model import exact_json
from shared.model.intake import MAX_BODY_BYTES

_CHUNK = 64 * 1024
_TOO_LARGE = f"is larger than {MAX_BODY_BYTES:,} bytes"
NOT_TEXT = "is not UTF-8 text; save the file as UTF-8"
UNDECODED = re.compile("[\udc80-\udcff]")
_AFTER_BRACE = re.compile(r"(?<=})")
# ijson's C parser turns half of a surrogate pair into another character, and crashes on a very long number.
_PARSER = ijson.get_backend("python")


class UnreadableError(Exception):
    """Nothing after this point of the file can be read."""


class Position(NamedTuple):
    unit: str
    number: int

    def __str__(self) -> str:
        return f"{self.unit} {self.number}"


class Item(NamedTuple):
    position: Position
    value: Any = None
    fault: str | None = None


def read_items(source: io.BufferedReader) -> Iterator[Item]:
    with decoded(source) as text:
        yield from json_items(text)


def size_of(source: io.BufferedReader) -> int | None:
    """None for a pipe."""
    status = os.fstat(source.fileno())
    return status.st_size if stat.S_ISREG(status.st_mode) else None


@contextmanager
def decoded(source: io.BufferedReader, encoding: str | None = None) -> Iterator[io.TextIOWrapper]:
    encoding = encoding or json.detect_encoding(source.peek(4)[:4])
    text = io.TextIOWrapper(source, encoding, errors="surrogateescape")
    try:
        yield text
    except UnicodeError:
        raise UnreadableError(f"the file is cut short, or {NOT_TEXT}") from None
    except OSError as error:
        raise UnreadableError(f"the file cannot be read: {error.strerror}") from None
    finally:
        text.detach()


def json_items(text: io.TextIOWrapper) -> Iterator[Item]:
    line = 1
    while (head := text.read(1)).isspace():
        line += head == "\n"
    chunks = iter(partial(text.read, _CHUNK), "")
    if head == "[":
        return _values(chain([head], chunks), line, "item")
    if head not in ("{", ""):
        raise UnreadableError(f"line {line}: the file is not JSON or JSON Lines, which start with {{ or [")
    head += text.readline(MAX_BODY_BYTES)
    if not _starts_with_value(head):
        # Either an object that is laid out over several lines, or a bad line among good ones.
        head += text.read(MAX_BODY_BYTES)
        if head.partition("\n")[0].strip() == "{" or _starts_with_value(head):
            return _values(chain([head], chunks), line, "")
        head += text.readline(MAX_BODY_BYTES)
    return _lines(chain(io.StringIO(head), iter(partial(text.readline, MAX_BODY_BYTES), "")), line)


def _starts_with_value(text: str) -> bool:
    try:
        json.JSONDecoder().raw_decode(text)
    except ValueError, RecursionError:
        return False
    return True


def _lines(lines: Iterator[str], first_number: int) -> Iterator[Item]:
    for number, line in enumerate(lines, first_number):
        position = Position("line", number)
        if len(line) >= MAX_BODY_BYTES:
            while not line.endswith("\n"):
                line = next(lines, "\n")
            yield Item(position, fault=_TOO_LARGE)
        # Files that were joined keep their byte order marks.
        elif (line := line.removeprefix("\ufeff")).strip():
            yield _line(position, line)


def _line(position: Position, line: str) -> Item:
    if not line.isascii() and UNDECODED.search(line):
        return Item(position, fault=NOT_TEXT)
    try:
        return Item(position, exact_json.parse(line.rstrip()))
    except json.JSONDecodeError as error:
        hint = "" if line.endswith("\n") else "; is the file cut short?"
        return Item(position, fault=f"is not JSON: {error.msg} (column {error.colno}){hint}")
    except ValueError, RecursionError:
        return Item(position, fault="nests too deeply, or holds a number with too many digits")


def _values(chunks: Iterable[str], line: int, prefix: str) -> Iterator[Item]:
    """With the prefix `item`, those of one array; with none, objects that follow each other."""
    found = ijson.sendable_list()
    parser = _PARSER.items_coro(found, prefix, multiple_values=not prefix)
    try:
        yield from _feed(parser, found, chunks, line)
    finally:
        with suppress(ijson.JSONError, ValueError):  # left open, it would complain when it is collected
            parser.close()


def _feed(
    parser: Generator[None, bytes], found: list[Any], chunks: Iterable[str], line: int
) -> Iterator[Item]:
    count = size = 0
    cause = None
    # The parser drops what it has read only when a piece ends outside a string, as an item's last one does.
    for piece in filter(None, chain.from_iterable(map(_AFTER_BRACE.split, chunks))):
        size += len(piece)
        try:
            parser.send(piece.encode())
        except UnicodeEncodeError:
            cause = f"the file {NOT_TEXT}"
        except (ijson.JSONError, ValueError, ArithmeticError) as error:
            cause = f"the file is not JSON: {re.sub(r'( at [0-9]+| at: .*)$', '', str(error))[:100]}"
        for value in found:
            count, size = count + 1, 0
            yield Item(Position("item", count), value)
        found.clear()
        last_line = line + piece.count("\n")
        if cause or size > MAX_BODY_BYTES:
            where = f"line {line}" if line == last_line else f"lines {line} to {last_line}"
            raise UnreadableError(f"item {count + 1}, {where}: {cause or _TOO_LARGE}")
        line = last_line
    try:
        parser.close()
    except ijson.JSONError, ValueError:
        raise UnreadableError(f"the file is cut short: its JSON is unfinished after item {count}") from None
    for number, value in enumerate(found, count + 1):
        yield Item(Position("item", number), value)
