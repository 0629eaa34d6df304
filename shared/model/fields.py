"""Reads JSON objects and text as people write them: any spelling of a name, null for "not given"."""

import difflib
import re
from collections.abc import Callable, Collection
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from shared.model.errors import Fault, InvalidInputError
from shared.model.notification import MAX_ID_LENGTH

MAX_FAULTS = 10

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")
_NAMES_ELSEWHERE = {
    "text": "message",
    "body": "message",
    "recipient": "to",
    "recipients": "contacts",
    "title": "subject",
    "payload": "data",
    "metadata": "data",
    "idempotencykey": "id",
    "scheduledat": "sendat",
    "sender": "from",
    "language": "locale",
    "channel": "type",
    "address": "value",
    "url": "value",
    "email": "value",
    "name": "filename",
    "cid": "contentid",
}


class FieldNames:
    """Maps any spelling of a model's field names to the right one, and drops nulls."""

    def __init__(self, model: type[BaseModel]) -> None:
        self._names = [field.alias or name for name, field in model.model_fields.items()]
        self._exact = frozenset(self._names)
        self._by_spelling = {spelling: name for name in self._names for spelling in (name, _fold(name))}

    def read(self, raw: Any, path: str = "", *, keep_null: bool = False) -> dict[str, Any]:
        if not isinstance(raw, dict):
            raise InvalidInputError.of(path.rstrip("."), f"must be a JSON object, not {kind_of(raw)}")
        if self._exact.issuperset(raw) and (keep_null or None not in raw.values()):
            return raw.copy()
        fields: dict[str, Any] = {}
        for spelling, value in raw.items():
            name = self._by_spelling.get(spelling) or self._by_spelling.get(_fold(spelling))
            if name is None:
                cause = f"unknown field; {suggest(spelling, self._names)}"
                raise InvalidInputError.of(path + printable(spelling), cause)
            if value is None and not keep_null:
                continue
            if fields.setdefault(name, value) is not value and fields[name] != value:
                raise InvalidInputError.of(path + name, "is given twice, with different values")
        return fields


def build[Model: BaseModel](model: type[Model], fields: dict[str, Any]) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidInputError([fault_of(detail) for detail in error.errors()[:MAX_FAULTS]]) from None


def suggest(name: str, known: Collection[str]) -> str:
    """The end of a sentence about a name that is not known."""
    by_fold = {_fold(candidate): candidate for candidate in known}
    folded = _fold(name[:100])
    if _NAMES_ELSEWHERE.get(folded) in by_fold:
        folded = _NAMES_ELSEWHERE[folded]
    close = difflib.get_close_matches(folded, by_fold, n=1, cutoff=0.7)
    return f"did you mean `{by_fold[close[0]]}`?" if close else f"use one of: {', '.join(known)}"


def printable(text: str, limit: int = 100) -> str:
    """Someone else's text, made safe to store and to quote."""
    clipped = text if len(text) <= limit else text[: limit - 1] + "…"
    return _CONTROL.sub(" ", clipped).encode(errors="replace").decode()


def kind_of(value: Any) -> str:
    kinds = {dict: "an object", list: "an array", str: "text", bool: "true or false", type(None): "null"}
    return kinds.get(type(value), "a number")


def read_with[Value](parse: Callable[[str], Value], text: str, field: str) -> Value:
    """Names the field in the ValueError of `parse`."""
    try:
        return parse(text)
    except ValueError as error:
        raise InvalidInputError.of(field, str(error)) from None


def read_text(value: Any, field: str) -> str:
    """Text that PostgreSQL can store. A whole number counts, but no fraction: 1.10 would arrive as 1.1."""
    if type(value) is int:
        return str(value)
    if type(value) is not str:
        raise InvalidInputError.of(field, f"must be text in quotes, not {kind_of(value)}")
    if "\x00" in value:
        raise InvalidInputError.of(field, "holds a NUL character (\\u0000)")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            half = f"\\u{ord(value[error.start]):04x}"
            raise InvalidInputError.of(field, f"holds half of a surrogate pair ({half})") from None
    return value


def read_line(value: Any, field: str) -> str:
    return " ".join(read_text(value, field).splitlines()).strip()


def read_id(value: Any, field: str) -> str:
    text = read_text(value, field).strip()
    if _CONTROL.search(text):
        raise InvalidInputError.of(field, "holds a control character")
    if len(text) > MAX_ID_LENGTH:
        raise InvalidInputError.of(field, f"is longer than {MAX_ID_LENGTH} characters")
    return text


def read_name(value: Any, field: str) -> str:
    """The name of a client, lane, template or category, in lower case. Empty if it is blank."""
    name = read_text(value, field).strip().lower()
    if name and not _NAME.fullmatch(name):
        raise InvalidInputError.of(
            field, "must be up to 64 of a-z, 0-9, `_`, `.` and `-`, starting with a-z or 0-9"
        )
    return name


def fault_of(detail: ErrorDetails) -> Fault:
    steps = (f"[{step}]" if isinstance(step, int) else f".{printable(step)}" for step in detail["loc"])
    field, limits = "".join(steps).lstrip("."), detail.get("ctx", {})
    match detail["type"]:
        case "missing":
            return Fault(field, "is required")
        case "string_too_short" | "too_short":
            return Fault(field, "is empty")
        case "string_too_long":
            return Fault(field, f"is longer than {limits['max_length']:,} characters")
        case "too_long":
            return Fault(field, f"has more than {limits['max_length']:,} items")
    return Fault(field, detail["msg"].removeprefix("Value error, ").replace("Input should", "must"))


def _fold(name: str) -> str:
    return name.strip().lower().replace("_", "").replace("-", "")
