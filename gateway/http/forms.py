"""Decodes a form in short steps. `parse_qsl` takes fifty times a large one's size in memory, and holds the GIL."""

import re
from urllib.parse import unquote_to_bytes

_FIELD = re.compile(rb"(?=[^&])([^&=]*)=?([^&]*)")
#: Never ends inside an escape.
_BLOCK = re.compile(rb".{1,16384}[^%]{0,2}", re.DOTALL)


def parse_form(body: bytes) -> dict[str, str]:
    # A browser sends every line break as CRLF.
    return {_text(field[1]): _text(field[2]).replace("\r\n", "\n") for field in _FIELD.finditer(body)}


def _text(encoded: bytes) -> str:
    blocks = _BLOCK.findall(encoded.replace(b"+", b" "))
    return b"".join(map(unquote_to_bytes, blocks)).decode(errors="replace")
