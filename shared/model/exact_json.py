"""JSON in which a number keeps its digits. A float would turn 1.10 into 1.1, and round a long one."""

import json
from typing import Any

import msgspec


class Number(float):
    """A float that is written as the text it was read from."""

    __slots__ = ("text",)
    text: str


def read_number(text: str) -> float:
    if repr(value := float(text)) == text:
        return value
    number = Number(value)
    number.text = text
    return number


def _digits(value: Any) -> msgspec.Raw:
    if isinstance(value, Number):
        return msgspec.Raw(value.text)
    raise TypeError(f"{type(value).__name__} is not JSON")


#: For JSON that people wrote: it says where a fault is, and lets NaN through, to be refused by its field's name.
parse = json.JSONDecoder(parse_float=read_number, parse_constant=read_number).decode
loads = msgspec.json.Decoder(float_hook=read_number).decode
dumps = msgspec.json.Encoder(enc_hook=_digits, decimal_format="number").encode
