"""CSV whose text stays text in a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_TEXT_FORMULA = re.compile(r'="([^"]*)"')
#: What a spreadsheet makes of a long number, and what programs and people write for no value.
LOST_VALUE = re.compile(
    r"\d(?:[.,]\d+)?E\+\d+|[(<]?(?:NULL|None|nil|undefined|NaN|#?N/?A)[)>]?|\\N|#[A-Z/0]+[!?]|[-\u2013\u2014?]+",
    re.IGNORECASE,
)


def csv_header(columns: Iterable[str]) -> bytes:
    # Without the byte order mark, Excel reads UTF-8 as the local code page.
    return f"{','.join(columns)}\r\n".encode("utf-8-sig")


def csv_rows(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    # Quoted throughout: a spreadsheet that splits on semicolons would otherwise start a cell inside ours.
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()


def unescaped(cell: str) -> str:
    """Without the apostrophe that `csv_rows` adds, or the `="…"` that other programs do."""
    if cell.startswith("'") and _needs_apostrophe(cell):
        return cell[1:]
    return formula[1] if cell.startswith("=") and (formula := _TEXT_FORMULA.fullmatch(cell)) else cell


def _cell(value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str):
        return f"'{value}" if _needs_apostrophe(value) else value
    return value.isoformat() if hasattr(value, "isoformat") else value


def _needs_apostrophe(text: str) -> bool:
    """One keeps a spreadsheet from reading text as a formula, or rounding it as a number."""
    # Text that only looks escaped gets one too, so that it is read back as it was.
    text = text.lstrip("'")
    is_number = text.replace(".", "", 1).isdecimal()
    return is_number or bool(LOST_VALUE.fullmatch(text)) or text.lstrip().startswith(_FORMULA_STARTS)
