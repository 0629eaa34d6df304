"""The page's switches and its undo button, as form fields."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple

import msgspec
from itsdangerous import BadData, URLSafeSerializer

from shared.features.preferences.changes import Change, Choices
from shared.features.preferences.switches import Switches
from shared.features.preferences.views import categories_of
from shared.model.recipient import EVERY_CATEGORY


class Box(NamedTuple):
    channel: str
    field: str
    is_on: bool
    is_locked: bool


class Row(NamedTuple):
    name: str
    label: str
    description: str | None
    required: bool
    boxes: list[Box]


def rows_of(switches: Switches, linked: str) -> list[Row]:
    """One for each category that can reach the person, and a last one for all of them."""

    def boxes(name: str, required: bool) -> list[Box]:
        # While an address has opted out of everything, no one category can be switched on.
        return [
            Box(
                channel,
                f"{name}:{channel}",
                switches.is_on(name, channel),
                required or (name != EVERY_CATEGORY and switches.is_suppressed(channel, EVERY_CATEGORY)),
            )
            for channel in switches.channels_of(name)
        ]

    # A plain address cannot opt in, so it is shown such a category only if it has been sent it.
    known = {linked, *(entry.category for entry in switches.entries)}
    rows = [
        Row(each.name, each.label, each.description, each.required, boxes(each.name, each.required))
        for each in categories_of(switches)
        if switches.person.recipient or not each.opt_in or each.name in known
    ]
    rows.sort(key=lambda row: (row.required, row.label.casefold()))
    rows.append(Row(EVERY_CATEGORY, "", None, False, boxes(EVERY_CATEGORY, False)))
    return [row for row in rows if row.boxes]


def touched(rows: Sequence[Row], form: Mapping[str, str]) -> Choices:
    """Only the boxes that differ from what the form itself showed, so that an old form undoes no other change."""
    choices: Choices = {}
    for row in rows:
        for box in () if row.required else row.boxes:
            is_on = f"on:{box.field}" in form
            if form.get(f"was:{box.field}") == ("off" if is_on else "on"):
                choices.setdefault(row.name, {})[box.channel] = is_on
    return choices


class Undo:
    """The change that undoes the last one travels in the form, signed for that link alone."""

    def __init__(self, keys: Sequence[str], link_token: str) -> None:
        self._keys, self._salt = keys, f"tidings.undo.{link_token}"

    def write(self, change: Change) -> str:
        return self._serializer(self._keys[:1]).dumps(msgspec.to_builtins(change)) if change else ""

    def read(self, field: str) -> Change | None:
        try:
            return msgspec.convert(self._serializer(self._keys).loads(field), Change)
        except BadData:
            return None

    def _serializer(self, keys: Sequence[str]) -> URLSafeSerializer:
        return URLSafeSerializer(keys, salt=self._salt, signer_kwargs={"digest_method": sha256})
