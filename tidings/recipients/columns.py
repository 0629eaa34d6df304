"""Which column of a table, or key of a JSON object, is which field of a recipient."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from shared.channels.base import Channel
from shared.model import exact_json
from shared.model.errors import InvalidInputError
from shared.model.fields import printable, read_with, suggest

_PROFILE = ("id", "name", "locale", "timeZone", "quietHours")
#: These two hold JSON, as in the API.
_CONTACTS, _DATA = "contacts", "data"
#: A key of `data`, and a column that is not read.
KEY, SKIP = "key", "skip"

_OTHER_NAMES = {
    "id": "userid recipientid subscriberid customerid externalid",
    "name": "fullname displayname",
    "locale": "language lang",
    "timeZone": "tz",
    "email": "emailaddress mail emailadresse adresseemail courriel correo correoelectrónico почта элпочта",
    "sms": "mobile mobilephone mobilenumber cell cellphone handy celular móvil мобильный",
}
#: Such a column may hold landlines, so it gives way to one of mobile numbers.
_PHONE = frozenset(
    ["phone", "phonenumber", "telephone", "tel", "telefon", "telefone", "teléfono", "téléphone", "телефон"]
)
#: Were these taken as data, they would seem to have had their effect.
_NOT_IMPORTED = {
    "preferences": "no import changes preferences",
    "topics": "only --topic adds people to topics",
}
_NOT_A_LETTER = re.compile(r"[\W_]")


class Column(NamedTuple):
    header: str
    field: str


class Naming:
    """`chosen` are the user's own choices, each as `HEADER=FIELD`."""

    def __init__(self, channels: Mapping[str, Channel], chosen: Sequence[str] = ()) -> None:
        self._channels = channels
        self._usual = {fold(name): name for name in (*_PROFILE, _CONTACTS, _DATA, *channels)}
        self._usual |= {other: name for name, others in _OTHER_NAMES.items() for other in others.split()}
        self._usual |= dict.fromkeys(_PHONE, "sms")
        self._chosen = dict(map(self._read_choice, chosen))

    def recognised(self, headers: Iterable[str]) -> int:
        """How many fields they name; 0 if none is an id or an address.

        All channels count as one, since a row's values may be channels' names too.
        """
        fields = {self._chosen.get(name) or self._usual.get(name) for name in map(fold, headers)} - {None}
        kinds = {"address" if field in self._channels else field for field in fields}
        return len(kinds) if kinds & {"id", "address"} else 0

    def unmet_choices(self, headers: Iterable[str]) -> set[str]:
        return self._chosen.keys() - set(map(fold, headers))

    def columns(self, headers: Sequence[str]) -> list[Column]:
        """Raises InvalidInputError if it is unclear which column to use."""
        names = list(map(fold, headers))
        taken = {self._chosen[name] for name in names if name in self._chosen}
        has_mobile = any(self._usual.get(name) == "sms" for name in set(names) - _PHONE - self._chosen.keys())
        columns: list[Column] = []
        first: dict[str | tuple[str], str] = {}
        for header, name in zip(headers, names, strict=True):
            if name in _NOT_IMPORTED and name not in self._chosen:
                cause = f"{_NOT_IMPORTED[name]}; {keep_as_data(header)}, or leave it out with =skip"
                raise InvalidInputError.of("", cause)
            field = self._usual.get(name, KEY)
            if field in taken or (has_mobile and name in _PHONE):
                field = KEY
            columns.append(Column(header, field := self._chosen.get(name, field)))
            if not header or field == SKIP or (field in self._channels and name in self._chosen):
                continue
            if (target := (header,) if field == KEY else field) in first:
                both = f"`{printable(first[target])}` and `{printable(header)}`"
                remedy = (
                    "rename one" if fold(first[target]) == name else f"choose with --column 'HEADER={field}'"
                )
                raise InvalidInputError.of(
                    "", f"{both} could both be {'one key' if field == KEY else field}; {remedy}"
                )
            first[target] = header
        return columns

    def unusable(self, columns: Sequence[Column]) -> list[tuple[int, str]]:
        """The index of each column whose channel is not configured, and what to do about it."""
        return [
            (index, f"{cause}, or {keep_as_data(header)}")
            for index, (header, field) in enumerate(columns)
            if field in self._channels and (cause := self._channels[field].unconfigured("://"))
        ]

    def _read_choice(self, text: str) -> tuple[str, str]:
        header, _, wanted = text.rpartition("=")
        fields = {fold(name): name for name in (*_PROFILE, *self._channels, SKIP)} | {_DATA: KEY}
        if not fold(header):
            raise InvalidInputError.of("--column", "must be HEADER=FIELD, as in 'Work address=email'")
        if fold(wanted) not in fields:
            raise InvalidInputError.of("--column", f"there is no such field; {suggest(wanted, fields)}")
        return fold(header), fields[fold(wanted)]


def keep_as_data(header: str) -> str:
    return f"keep `{printable(header)}` as data with --column '{printable(header)}=data'"


def fold(header: str) -> str:
    return _NOT_A_LETTER.sub("", header).lower()


def fields_of(columns: Sequence[Column], values: Sequence[Any]) -> dict[str, Any]:
    """A row as the body of a PATCH. An empty text changes nothing."""
    fields: dict[str, Any] = {}
    data: dict[str, Any] = {}
    contacts: list[Any] = []
    for (header, field), value in zip(columns, values, strict=False):
        if value == "" or field == SKIP:
            continue
        if field == KEY:
            data[header] = value
        elif field in _PROFILE:
            fields[field] = value
        elif field not in (_CONTACTS, _DATA):
            contacts += [] if value is None else [{"type": field, "value": value}]
        elif isinstance(value, str) and not value.startswith(("{", "[")):
            data[header] = value
        else:
            fields[field] = read_with(_parse, value, header) if isinstance(value, str) else value
    if contacts:
        listed = fields.get(_CONTACTS) or []
        fields[_CONTACTS] = contacts + (listed if isinstance(listed, list) else [listed])
    if data and isinstance(given := fields.get(_DATA) or {}, dict):
        fields[_DATA] = given | data
    return fields


def _parse(text: str) -> Any:
    try:
        return exact_json.parse(text)
    except ValueError, RecursionError:
        raise ValueError("is not JSON") from None
