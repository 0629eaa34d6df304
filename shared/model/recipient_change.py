"""A change to a recipient, as people send it. It leaves alone whatever it does not mention."""

import re
from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shared.model import exact_json, request
from shared.model.errors import InvalidInputError
from shared.model.fields import FieldNames, kind_of, read_id, read_line, read_with
from shared.model.local_time import parse_time_of_day, parse_zone
from shared.model.notification import MAX_CONTACT_LENGTH
from shared.model.recipient import QuietHours
from shared.model.values import read_contact, read_data, read_items, read_locale

#: Of an id as JSON. It goes into a link, in a header line that cannot be folded.
_MAX_ID_BYTES = 200
_MAX_NAME_LENGTH = 200
_SECRET_BYTES = range(24, 65)
_ALSO_A_PATH = re.compile(r"(?:^|/)\.\.?(?:/|$)|/(?:contacts|preferences|token|export|secret|)$")
_FIELDS, _CONTACT_FIELDS = FieldNames(request.Recipient), FieldNames(request.RecipientContact)
_QUIET_FIELDS = FieldNames(request.QuietHours)


@dataclass(slots=True)
class GivenContact:
    type: str
    value: str
    secret: str | None = None
    #: The rest is filled in when its channel has cleaned it.
    name: str | None = None
    hash: str = ""
    is_device: bool = False
    #: A device that a later change in the same batch gives to someone else.
    is_taken: bool = False


@dataclass(slots=True)
class RecipientChange:
    id: str
    #: Those of `name`, `locale`, `time_zone` and `quiet_hours` that were given. None unsets.
    profile: dict[str, Any]
    contacts: list[GivenContact] | None = None
    #: Merged by key, where None removes.
    data: dict[str, Any] | None = None
    replaces_data: bool = False


def read_change(raw: Any, path: str = "", *, known_id: str = "", replaces: bool = False) -> RecipientChange:
    """`known_id` is the one in the URL, if any. With `replaces`, an omitted name, locale or data is unset."""
    fields = _FIELDS.read(raw, path, keep_null=True)
    given_id = read_recipient_id(fields["id"], f"{path}id") if fields.get("id") is not None else known_id
    if not given_id or known_id not in ("", given_id):
        raise InvalidInputError.of(
            f"{path}id", "differs from the id in the URL" if given_id else "is required"
        )
    change = RecipientChange(given_id, dict.fromkeys(("name", "locale")) if replaces else {})
    for name, (attribute, read) in _PROFILE.items():
        if name in fields:
            change.profile[attribute] = (
                None if fields[name] is None else read(fields[name], path + name) or None
            )
    if (contacts := fields.get("contacts")) is not None:
        items = read_items(contacts, f"{path}contacts", dict)
        change.contacts = [read_given(each, f"{path}contacts[{n}].") for n, each in enumerate(items)]
    # PHP writes an empty object as an empty array.
    if (data := fields.get("data")) not in (None, []):
        if not isinstance(data, dict):
            raise InvalidInputError.of(f"{path}data", f"must be a JSON object, not {kind_of(data)}")
        change.data = read_data(data, f"{path}data")
    change.replaces_data = replaces or fields.get("data", {}) is None
    return change


def read_given(raw: Any, path: str = "") -> GivenContact:
    fields = read_contact(raw, path, _CONTACT_FIELDS)
    for name in ("type", "value"):
        if not fields.get(name):
            raise InvalidInputError.of(path + name, "is required")
    if len(fields["value"]) > MAX_CONTACT_LENGTH:
        raise InvalidInputError.of(f"{path}value", f"is longer than {MAX_CONTACT_LENGTH:,} characters")
    if secret := fields.get("secret"):
        if fields["type"] != "webhook":
            raise InvalidInputError.of(f"{path}secret", "is only for a webhook")
        check_secret(secret, f"{path}secret")
    return GivenContact(fields["type"], fields["value"], secret or None)


def check_secret(secret: str, field: str) -> None:
    try:
        is_sound = secret.startswith("whsec_") and len(secret_bytes(secret)) in _SECRET_BYTES
    except ValueError:
        is_sound = False
    if not is_sound:
        raise InvalidInputError.of(field, "must be `whsec_` and then 24 to 64 random bytes in base64")


def secret_bytes(secret: str) -> bytes:
    return b64decode(secret.removeprefix("whsec_").rstrip("="), validate=True, padded=False)


def read_recipient_id(value: Any, field: str) -> str:
    if not (text := read_id(value, field)):
        raise InvalidInputError.of(field, "is empty")
    if len(exact_json.dumps(text)) > _MAX_ID_BYTES + 2:
        raise InvalidInputError.of(field, f"is longer than {_MAX_ID_BYTES} bytes")
    if _ALSO_A_PATH.search(text):
        raise InvalidInputError.of(
            field, "would read as another path in a URL, such as `ID/contacts` or `..`"
        )
    return text


def _name(value: Any, field: str) -> str:
    if len(name := read_line(value, field)) > _MAX_NAME_LENGTH:
        raise InvalidInputError.of(field, f"is longer than {_MAX_NAME_LENGTH} characters")
    return name


def _time_zone(value: Any, field: str) -> str:
    return (text := read_line(value, field)) and read_with(parse_zone, text, field)


def _quiet_hours(value: Any, field: str) -> QuietHours | None:
    """Also as one text, `22:00-08:00`, as a spreadsheet has it. Empty for none."""
    if isinstance(value, str):
        value = dict(zip(("from", "until"), re.split("[-\u2013]", value, maxsplit=1), strict=False))
    given = {
        name: text
        for name, each in _QUIET_FIELDS.read(value or {}, f"{field}.").items()
        if (text := read_line(each, f"{field}.{name}"))
    }
    if not given:
        return None
    start, end = (
        read_with(parse_time_of_day, given.get(name, ""), f"{field}.{name}") for name in ("from", "until")
    )
    if start == end:
        raise InvalidInputError.of(field, "begin and end at the same time; to have none, give null")
    return QuietHours(start, end)


_PROFILE: dict[str, tuple[str, Callable[[Any, str], Any]]] = {
    "name": ("name", _name),
    "locale": ("locale", read_locale),
    "timeZone": ("time_zone", _time_zone),
    "quietHours": ("quiet_hours", _quiet_hours),
}
