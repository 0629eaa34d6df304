"""Reads the values that notifications, recipients and categories have in common."""

import math
import re
from typing import Any

from shared.model.errors import InvalidInputError
from shared.model.exact_json import Number
from shared.model.fields import FieldNames, kind_of, read_line, read_text, read_with
from shared.model.notification import MAX_CONTACTS
from shared.model.units import format_duration, parse_duration

MAX_DATA_DEPTH = 32
MAX_DATA_LENGTH = 250_000
MAX_DELAY = 31 * 86400

_LOCALE = re.compile(r"[a-z]{2,3}(-[a-z0-9]{1,8}){0,4}")


def read_locale(value: Any, field: str) -> str:
    """In lower case with hyphens: `pt_BR` and `pt-BR` are both `pt-br`."""
    locale = read_text(value, field).strip().lower().replace("_", "-")
    if locale and not _LOCALE.fullmatch(locale):
        raise InvalidInputError.of(field, "must be a language tag such as `de` or `pt-BR`")
    return locale


def read_data(value: Any, field: str) -> Any:
    if _measure(value, 1) > MAX_DATA_LENGTH:
        raise InvalidInputError.of(field, f"holds more than {MAX_DATA_LENGTH:,} characters")
    return value


def read_contact(raw: Any, path: str, names: FieldNames) -> dict[str, str]:
    contact = names.read(raw, path)
    for name, value in contact.items():
        contact[name] = read_text(value, path + name).strip()
    if "type" in contact:
        contact["type"] = contact["type"].lower()
    return contact


def read_items(raw: Any, field: str, single: type) -> list[Any]:
    """One item may stand for an array of one."""
    if not isinstance(raw, list | single):
        raise InvalidInputError.of(field, f"must be an array, not {kind_of(raw)}")
    if isinstance(raw, list) and len(raw) > MAX_CONTACTS:
        raise InvalidInputError.of(field, f"has more than {MAX_CONTACTS} items")
    return raw if isinstance(raw, list) else [raw]


def read_channels(raw: Any, field: str) -> list[str]:
    """Their names, each once. Whether there are such channels is left to the caller."""
    names = [read_line(item, field).lower() for item in read_items(raw, field, str)]
    if not names:
        raise InvalidInputError.of(field, "is empty; leave it out to use every channel")
    return list(dict.fromkeys(names))


def read_strategy(value: Any, field: str) -> str:
    return read_line(value, field).lower().replace("-", "_")


def read_delay(value: Any, field: str) -> str:
    """In one spelling, so that a repeat compares equal."""
    seconds = read_with(parse_duration, read_line(value, field)[:30], field)
    if not 0.001 <= seconds <= MAX_DELAY:
        raise InvalidInputError.of(field, f"must be above zero, and at most {format_duration(MAX_DELAY)}")
    return format_duration(seconds)


def _measure(value: Any, depth: int) -> int:
    """Roughly the length of `value` as JSON. Refuses what could not be stored or sent on unchanged."""
    if isinstance(value, str):
        return len(read_text(value, "data")) + 3
    if not isinstance(value, dict | list):
        if isinstance(value, float) and not math.isfinite(value):
            raise InvalidInputError.of("data", "holds NaN or a number too large for JSON")
        return len(value.text if isinstance(value, Number) else str(value)) + 1
    if depth > MAX_DATA_DEPTH:
        raise InvalidInputError.of("data", f"nests deeper than {MAX_DATA_DEPTH} levels")
    length = 2
    for item in (*value, *value.values()) if isinstance(value, dict) else value:
        length += _measure(item, depth + 1)
        if length > MAX_DATA_LENGTH:
            break
    return length
