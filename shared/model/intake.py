"""Reads a notification as people really send it, and says what is wrong with one that cannot be read."""

import base64
import hashlib
import json
import json.scanner
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

from shared.model import request
from shared.model.errors import InvalidInputError, MalformedBodyError
from shared.model.exact_json import dumps, loads, parse, read_number
from shared.model.fields import (
    FieldNames,
    build,
    printable,
    read_id,
    read_line,
    read_name,
    read_text,
)
from shared.model.html.text import text_of_html
from shared.model.moments import parse_moment
from shared.model.notification import DEFAULT_LANE, MAX_ATTACHMENT_BYTES, Notification, Strategy
from shared.model.recipient_change import RecipientChange, read_change, read_recipient_id
from shared.model.values import (
    MAX_DATA_DEPTH,
    read_channels,
    read_contact,
    read_data,
    read_delay,
    read_items,
    read_locale,
    read_strategy,
)

MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_ARRAY_LENGTH = 1000
MAX_VALUES = 500_000
#: The text of longer HTML may take too long to make in this process.
MAX_QUICK_HTML_LENGTH = 1000

#: With more values, one call to a decoder written in C would hold the GIL too long.
_MANY_VALUES = 50_000
_WEBHOOK_TYPE = re.compile(r"[\w.:/-]{1,128}", re.ASCII)
# A browser reads `//host` and `/\host` as another site.
_LINK = re.compile(r"(?i)(?:https?://[^\s/\\]|/(?![/\\]))[^\s\x00-\x1f]*")
_SHORTEST_BASE64_LINE = 32
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,")
_NOTIFICATION_FIELDS = FieldNames(request.Notification)
_CONTACT_FIELDS = FieldNames(request.Contact)
_ATTACHMENT_FIELDS = FieldNames(request.Attachment)


def decode_json(body: bytes) -> Any:
    decode = parse
    if len(body) > _MANY_VALUES and count_values(body) > _MANY_VALUES:
        decode = decoder_for(body, parse_float=read_number, parse_constant=read_number).decode
    else:
        # Stricter, but quicker, and it needs no copy of the body as text, which one emoji makes four times as large.
        try:
            return loads(body)
        except ValueError, RecursionError:
            pass
    try:
        return decode(body.decode(json.detect_encoding(body), "surrogatepass"))
    except ValueError, RecursionError:
        with json_errors():
            raise


def decode_without_repeats(body: bytes) -> Any:
    """As `decode_json`, but refuses a key that an object repeats with another value."""
    value = decode_json(body)
    # Quicker than a second reading: a key that was dropped takes its colon with it, and only an escape adds one.
    with suppress(ValueError, RecursionError):
        if dumps(value).count(b":") == body.count(b":") and b"\\u003" not in body:
            return value
    # The two decoded forms are never in memory together.
    del value
    refuse_repeated_keys(body)
    return decode_json(body)


def refuse_repeated_keys(body: bytes, field: str = "") -> None:
    """Decoding keeps only the last of their values."""

    def check(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        seen: dict[str, Any] = {}
        for key, value in pairs:
            if seen.setdefault(key, value) is not value and seen[key] != value:
                raise InvalidInputError.of(field, f"`{printable(key, 50)}` is given twice in one object")
        return seen

    with json_errors():
        text = body.decode(json.detect_encoding(body), "surrogatepass")
        decoder_for(body, object_pairs_hook=check).decode(text)


def count_values(body: bytes) -> int:
    """Takes in the punctuation of texts too, but is quick."""
    return body.count(b",") + body.count(b"{") + body.count(b"[")


def decoder_for(body: bytes, **hooks: Any) -> json.JSONDecoder:
    """One that lets other threads run while it reads this body. Refuses a body with too many values."""
    decoder = json.JSONDecoder(**hooks)
    if (values := count_values(body)) > _MANY_VALUES:
        decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    # Each value costs fifty times its text in memory.
    if values > MAX_VALUES:
        raise MalformedBodyError(
            f"The body holds more than {MAX_VALUES:,} commas and brackets; send it in parts"
        )
    return decoder


@contextmanager
def json_errors() -> Iterator[None]:
    try:
        yield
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


def read_notification(raw: Any, *, defer_html: bool = False, is_broadcast: bool = False) -> Notification:
    """The clean form of one decoded JSON value. Addresses are left for their channels to check.

    With `defer_html`, a message that must be made from long HTML is left empty.
    """
    fields = {}
    for name, given in _NOTIFICATION_FIELDS.read(raw).items():
        # An empty text, as a form or a spreadsheet gives it, means "not given".
        if given != "" and (value := _READERS[name](given, name)) != "":
            fields[name] = value
    if change := (fields["to"] if isinstance(fields.get("to"), RecipientChange) else None):
        fields["to"] = change.id
    build(request.Notification, fields)
    if "to" in fields or is_broadcast:
        if "contacts" in fields:
            raise InvalidInputError.of("contacts", "cannot be given together with `to`")
        fields |= {"contacts": [], "ownStrategy": "strategy" in fields or None, "change": change}
    elif "contacts" not in fields:
        raise InvalidInputError.of("contacts", "is required, unless there is `to`")
    elif "channels" in fields:
        raise InvalidInputError.of("channels", "needs `to`; plain `contacts` are used in their own order")
    elif "digestKey" in fields:
        raise InvalidInputError.of("digestKey", "needs `to`, as a digest belongs to a recipient")
    notification = Notification.model_validate(fields)
    if notification.escalate_after and notification.contacts:
        check_escalation(notification)
    # False is the default, which is not stored.
    if notification.sensitive is False:
        notification.sensitive = None
    for attachment in notification.attachments or ():
        attachment.size = len(attachment.content)
        attachment.sha256 = hashlib.sha256(attachment.content).hexdigest()
    if notification.template:
        for name in fields.keys() & {"message", "subject", "html"}:
            raise InvalidInputError.of(name, "cannot be given together with `template`")
    elif not notification.message and notification.html:
        notification.message_from_html = True
        if not defer_html or len(notification.html) <= MAX_QUICK_HTML_LENGTH:
            notification.message = text_of_html(notification.html)
    elif not notification.message and not notification.webhook_type:
        raise InvalidInputError.of("message", "is required, unless there is `html` or a `template`")
    elif not notification.message:
        kinds = {*(notification.channels or ()), *(contact.type for contact in notification.contacts)}
        if kinds - {"webhook"}:
            raise InvalidInputError.of("message", "is required, as `type` alone will do only for a webhook")
    if notification.send_at:
        if notification.is_immediate:
            raise InvalidInputError.of("sendAt", "cannot be given together with `isImmediate`")
        if notification.expires_at and notification.expires_at <= notification.send_at:
            raise InvalidInputError.of("expiresAt", "must be after `sendAt`")
    return notification


def check_escalation(notification: Notification) -> None:
    if notification.escalate_after and notification.strategy is not Strategy.UNTIL_SEEN:
        raise InvalidInputError.of("escalateAfter", f"needs the strategy `{Strategy.UNTIL_SEEN}`")


def _contacts(raw: Any, field: str) -> list[dict[str, str]]:
    return [
        read_contact(item, f"{field}[{index}].", _CONTACT_FIELDS)
        for index, item in enumerate(read_items(raw, field, dict))
    ]


def _to(raw: Any, field: str) -> str | RecipientChange:
    if isinstance(raw, list):
        raise InvalidInputError.of(field, "is one recipient; for several, send an array or a broadcast")
    return read_change(raw, f"{field}.") if isinstance(raw, dict) else read_recipient_id(raw, field)


def _flag(value: Any, _: str) -> Any:
    return value.strip() if isinstance(value, str) else value


def _webhook_type(value: Any, field: str) -> str:
    if (text := read_line(value, field)) and not _WEBHOOK_TYPE.fullmatch(text):
        raise InvalidInputError.of(
            field, "must be up to 128 letters, digits and `_.:/-`, as in `invoice.paid`"
        )
    return text


def _url(value: Any, field: str) -> str:
    if (text := read_line(value, field)) and not _LINK.fullmatch(text):
        raise InvalidInputError.of(
            field, "must start with `http://`, `https://` or one `/`, and hold no space"
        )
    return text


def _addresses(raw: Any, field: str) -> list[str] | None:
    return [
        read_line(item, f"{field}[{index}]") for index, item in enumerate(read_items(raw, field, str))
    ] or None


def _message(value: Any, field: str) -> str:
    if (text := read_text(value, field)).isspace():
        raise InvalidInputError.of(field, "is blank")
    return text


def _moment(value: Any, field: str) -> datetime:
    if not isinstance(value, str):
        raise InvalidInputError.of(field, "must be an ISO 8601 time in quotes, such as 2027-01-02T15:04:05Z")
    try:
        return parse_moment(value)
    except ValueError as error:
        raise InvalidInputError.of(field, str(error)) from None


def _attachments(raw: Any, field: str) -> list[dict[str, Any]] | None:
    attachments: list[dict[str, Any]] = []
    for index, item in enumerate(read_items(raw, field, dict)):
        path = f"{field}[{index}]."
        given = _ATTACHMENT_FIELDS.read(item, path)
        content = _base64(given.pop("content", None), path + "content")
        names = {name: text for name, value in given.items() if (text := read_line(value, path + name))}
        attachments.append({**names, "content": content})
    if sum(len(attachment["content"]) for attachment in attachments) > MAX_ATTACHMENT_BYTES:
        raise InvalidInputError.of(field, f"hold more than {MAX_ATTACHMENT_BYTES:,} bytes in all")
    return attachments or None


def _base64(value: Any, field: str) -> bytes:
    """As tools write it: in lines, in either alphabet, with or without padding, or as a `data:` URL."""
    if not isinstance(value, str):
        raise InvalidInputError.of(field, "is required, as base64 text")
    prefix = _DATA_URL.match(value)
    lines = value[prefix.end() if prefix else 0 :].split(maxsplit=len(value) // _SHORTEST_BASE64_LINE + 1)
    # Plain words are made of base64's letters too, and would decode to rubbish.
    if any(len(line) < _SHORTEST_BASE64_LINE for line in lines[:-1]):
        raise InvalidInputError.of(field, "is not base64; encode the file's bytes first")
    digits = "".join(lines).rstrip("=").replace("-", "+").replace("_", "/")
    del lines
    try:
        return base64.b64decode(digits, validate=True, padded=False)
    except ValueError:
        raise InvalidInputError.of(field, "is not base64") from None


_READERS: dict[str, Callable[[Any, str], Any]] = {
    "id": read_id,
    "contacts": _contacts,
    "message": _message,
    "to": _to,
    "channels": read_channels,
    "type": _webhook_type,
    "url": _url,
    "sensitive": _flag,
    "isImmediate": _flag,
    "strategy": read_strategy,
    "escalateAfter": read_delay,
    "digestKey": read_id,
    "subject": read_line,
    "html": read_text,
    "data": read_data,
    "correlationId": read_id,
    "lane": lambda value, field: "" if (lane := read_name(value, field)) == DEFAULT_LANE else lane,
    "sendAt": _moment,
    "expiresAt": _moment,
    "template": read_name,
    "locale": read_locale,
    "category": read_name,
    "callbackUrl": read_line,
    "from": read_line,
    "fromName": read_line,
    "replyTo": read_line,
    "cc": _addresses,
    "bcc": _addresses,
    "attachments": _attachments,
}
