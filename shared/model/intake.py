"""Reads a notification as people really send it, and says what is wrong with one that cannot be read."""

import difflib
import json
import math
import re
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from shared.model.errors import Fault, InvalidInputError, MalformedBodyError
from shared.model.notification import MAX_ID_LENGTH, Contact, Notification

MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_ARRAY_LENGTH = 1000
MAX_DATA_DEPTH = 32
MAX_DATA_LENGTH = 250_000
MAX_FAULTS = 10

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_NAMES_ELSEWHERE = {
    "text": "message",
    "body": "message",
    "content": "message",
    "to": "contacts",
    "recipient": "contacts",
    "recipients": "contacts",
    "title": "subject",
    "payload": "data",
    "metadata": "data",
    "idempotencykey": "id",
    "channel": "type",
    "address": "value",
    "url": "value",
    "email": "value",
}


def decode_json(body: bytes) -> Any:
    try:
        return json.loads(body)
    except RecursionError:
        raise MalformedBodyError(
            f"The body nests too deeply; `data` may go {MAX_DATA_DEPTH} levels"
        ) from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise MalformedBodyError(f"The body is not JSON: {error.msg} ({where})") from None
    except UnicodeDecodeError as error:
        raise MalformedBodyError(f"The body is not UTF-8 text (byte {error.start})") from None
    except ValueError:
        raise MalformedBodyError("The body holds a number with too many digits") from None


def read_notification(raw: Any) -> Notification:
    """The clean form of one decoded JSON value. Addresses are left for their channels to check."""
    fields = _NOTIFICATION_FIELDS.read(raw, "")
    for name in ("id", "correlationId"):
        if name in fields:
            fields[name] = read_id(fields[name], name)
    if "message" in fields:
        fields["message"] = _text(fields["message"], "message")
        if fields["message"].isspace():
            raise InvalidInputError.of("message", "is blank")
    if "subject" in fields:
        fields["subject"] = " ".join(_text(fields["subject"], "subject").splitlines()).strip() or None
    if "html" in fields:
        fields["html"] = _text(fields["html"], "html") or None
    if "strategy" in fields:
        fields["strategy"] = _text(fields["strategy"], "strategy").strip().lower().replace("-", "_")
    if "data" in fields and _measure(fields["data"], 1) > MAX_DATA_LENGTH:
        raise InvalidInputError.of("data", f"holds more than {MAX_DATA_LENGTH:,} characters")
    if "contacts" in fields:
        fields["contacts"] = _contacts(fields["contacts"])
    try:
        notification = Notification.model_validate(fields)
    except ValidationError as error:
        raise InvalidInputError([_fault(detail) for detail in error.errors()[:MAX_FAULTS]]) from None
    notification.correlation_id = notification.correlation_id or None
    return notification


def suggest(name: str, known: Collection[str]) -> str:
    """The end of a sentence about a name that is not known."""
    by_fold = {_fold(candidate): candidate for candidate in known}
    folded = _fold(name[:100])
    close = difflib.get_close_matches(_NAMES_ELSEWHERE.get(folded, folded), by_fold, n=1, cutoff=0.7)
    return f"did you mean `{by_fold[close[0]]}`?" if close else f"use one of: {', '.join(known)}"


def printable(text: str, limit: int = 100) -> str:
    """Someone else's text, made safe to store and to quote."""
    clipped = text if len(text) <= limit else text[: limit - 1] + "…"
    return _CONTROL.sub(" ", clipped).encode(errors="replace").decode()


def check_storable(text: str, field: str) -> None:
    if "\x00" in text:
        raise InvalidInputError.of(field, "holds a NUL character (\\u0000)")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            half = f"\\u{ord(text[error.start]):04x}"
            raise InvalidInputError.of(field, f"holds half of a surrogate pair ({half})") from None


def _fold(name: str) -> str:
    return name.strip().lower().replace("_", "").replace("-", "")


class FieldNames:
    """Maps any spelling of a model's field names to the right one, and drops nulls."""

    def __init__(self, model: type[BaseModel]) -> None:
        self._names = [field.alias or name for name, field in model.model_fields.items()]
        self._by_spelling = {spelling: name for name in self._names for spelling in (name, _fold(name))}

    def read(self, raw: Any, path: str) -> dict[str, Any]:
        if not isinstance(raw, dict):
            raise InvalidInputError.of(path.rstrip("."), f"must be a JSON object, not {_kind(raw)}")
        fields: dict[str, Any] = {}
        for spelling, value in raw.items():
            name = self._by_spelling.get(spelling) or self._by_spelling.get(_fold(spelling))
            if name is None:
                cause = f"unknown field; {suggest(spelling, self._names)}"
                raise InvalidInputError.of(path + printable(spelling), cause)
            if value is not None and fields.setdefault(name, value) is not value and fields[name] != value:
                raise InvalidInputError.of(path + name, "is given twice, with different values")
        return fields


_NOTIFICATION_FIELDS = FieldNames(Notification)
_CONTACT_FIELDS = FieldNames(Contact)


def _kind(value: Any) -> str:
    kinds = {dict: "an object", list: "an array", str: "text", bool: "true or false", type(None): "null"}
    return kinds.get(type(value), "a number")


def _text(value: Any, field: str) -> str:
    if type(value) is str:
        check_storable(value, field)
        return value
    # A fraction is refused: 1.10 would arrive as 1.1.
    if type(value) is int:
        return str(value)
    raise InvalidInputError.of(field, f"must be text in quotes, not {_kind(value)}")


def read_id(value: Any, field: str) -> str:
    text = _text(value, field).strip()
    if _CONTROL.search(text):
        raise InvalidInputError.of(field, "holds a control character")
    if len(text) > MAX_ID_LENGTH:
        raise InvalidInputError.of(field, f"is longer than {MAX_ID_LENGTH} characters")
    return text


def _contacts(raw: Any) -> list[dict[str, str]]:
    if isinstance(raw, dict):
        raw = [raw]
    if not isinstance(raw, list):
        raise InvalidInputError.of("contacts", f'must be an array of {{"type", "value"}}, not {_kind(raw)}')
    contacts = []
    for index, item in enumerate(raw):
        path = f"contacts[{index}]."
        contact = {
            name: _text(value, path + name).strip()
            for name, value in _CONTACT_FIELDS.read(item, path).items()
        }
        if "type" in contact:
            contact["type"] = contact["type"].lower()
        contacts.append(contact)
    return contacts


def _measure(value: Any, depth: int) -> int:
    """Roughly the length of `value` as JSON. Refuses what could not be stored or sent on unchanged."""
    if isinstance(value, str):
        check_storable(value, "data")
        return len(value) + 3
    if not isinstance(value, dict | list):
        if isinstance(value, float) and not math.isfinite(value):
            raise InvalidInputError.of("data", "holds NaN or a number too large for JSON")
        return len(str(value)) + 1
    if depth > MAX_DATA_DEPTH:
        raise InvalidInputError.of("data", f"nests deeper than {MAX_DATA_DEPTH} levels")
    length = 2
    for item in (*value, *value.values()) if isinstance(value, dict) else value:
        length += _measure(item, depth + 1)
        if length > MAX_DATA_LENGTH:
            break
    return length


def _fault(detail: ErrorDetails) -> Fault:
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in detail["loc"]).lstrip(
        "."
    )
    limits = detail.get("ctx", {})
    match detail["type"]:
        case "missing":
            return Fault(field, "is required")
        case "string_too_short" | "too_short":
            return Fault(field, "is empty")
        case "string_too_long":
            return Fault(field, f"is longer than {limits['max_length']:,} characters")
        case "too_long":
            return Fault(field, f"has more than {limits['max_length']:,} items")
    return Fault(field, detail["msg"].replace("Input should", "must"))
