"""Text from senders and providers is shown in the terminal, and cannot control it."""

import json
import sys
from collections.abc import Iterable
from typing import Any

# Control characters, line separators, and the characters that reorder text or cannot be encoded.
_UNSAFE = [
    range(0x20),
    range(0x7F, 0xA0),
    range(0x2028, 0x202F),
    range(0x2066, 0x206A),
    range(0xD800, 0xE000),
]
_ESCAPES = {code: f"\\u{code:04x}" for codes in _UNSAFE for code in codes} | {ord("\n"): "\\n"}


def escaped(value: object) -> str:
    """One line, with whatever a terminal would act on written as JSON escapes it."""
    return str(value).translate(_ESCAPES)


def warn(text: str) -> None:
    sys.stderr.write(f"{escaped(text)}\n")


def escaped_json(value: Any) -> str:
    return "\n".join(map(escaped, json.dumps(value, ensure_ascii=False, indent=2).split("\n")))


def aligned(rows: Iterable[Iterable[object]]) -> list[str]:
    """One line for each row, with the escaped cells in columns."""
    cells = [list(map(escaped, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]
