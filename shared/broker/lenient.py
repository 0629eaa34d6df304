"""Keeps one odd message from another program from blocking a queue for ever.

The broker passes on properties that pamqp cannot read, or cannot write again, and either ends the connection.
"""

import struct
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from pamqp import decode, encode

from shared.model.fields import printable

UNREADABLE_HEADERS = "x-tidings-unreadable-headers"
#: Properties must fit one frame of 128 KiB, together with the headers that Tidings adds.
MAX_HEADER_BYTES = 64 * 1024


def read_leniently() -> None:
    """pamqp has no hook for this but its table of decoders, which is shared by the whole process."""
    _fall_back("shortstr", _escaped_text)
    _fall_back("timestamp", lambda _: (8, None))
    _fall_back("table", lambda data: (4 + int.from_bytes(data[:4]), {UNREADABLE_HEADERS: True}))


def keep_numbers_exact() -> None:
    """pamqp writes every float in 32 bits, and reads a negative decimal as a large positive one."""
    write = encode.encode_table_value

    def write_exactly(value: Any) -> bytes:
        # PostgreSQL gives 1e300 back as an integer.
        if isinstance(value, float) or (isinstance(value, int) and not -(2**63) <= value < 2**63):
            return b"d" + encode.double(float(value))
        return write(value)

    def read_decimal(data: bytes) -> tuple[int, Decimal]:
        scale, digits = struct.unpack_from(">Bi", data)
        return 5, Decimal(digits).scaleb(-scale)

    encode.encode_table_value = write_exactly
    decode.TABLE_MAPPING[b"D"] = read_decimal


def writable(headers: Mapping[str, Any]) -> dict[str, Any]:
    """The headers in a form that can be published again. If they are too large, the largest are left out."""
    sized = []
    for name, value in headers.items():
        value = _with_bytearrays(value)
        try:
            size = len(encode.encode_table_value(value))
        except Exception:  # pamqp lets struct's, decimal's and its own errors through
            value = printable(str(value), 255)
            size = len(value.encode())
        sized.append((size + len(name.encode()) + 1, name, value))
    kept, room = {}, MAX_HEADER_BYTES
    for size, name, value in sorted(sized, key=lambda entry: entry[0]):
        if (room := room - size) >= 0:
            kept[name] = value
    return kept


def _fall_back(kind: str, fallback: Callable[[bytes], tuple[int, Any]]) -> None:
    strict = decode.METHODS[kind]

    def read(data: bytes) -> tuple[int, Any]:
        try:
            return strict(data)
        except ValueError, ArithmeticError, OSError, RecursionError, struct.error:
            return fallback(data)

    decode.METHODS[kind] = read


def _escaped_text(data: bytes) -> tuple[int, str]:
    """Escaped, not replaced, so that two binary ids stay different."""
    escaped = data[1 : 1 + data[0]].decode("ascii", "backslashreplace")
    return 1 + data[0], escaped[:255]


def _with_bytearrays(value: Any) -> Any:
    """pamqp reads a string that is not UTF-8 as bytes, but writes only a bytearray."""
    if isinstance(value, dict):
        return {name: _with_bytearrays(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_bytearrays(item) for item in value]
    return bytearray(value) if isinstance(value, bytes) else value
