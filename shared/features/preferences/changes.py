"""A change of switches: how it is read, and what it does to preferences and opt-outs. No I/O."""

import re
from collections.abc import Mapping
from typing import Any, TypedDict, cast

import msgspec

from shared.channels.base import Channel
from shared.channels.contacts import channel_named
from shared.features.preferences.switches import Entry, Person
from shared.model.errors import InvalidInputError
from shared.model.fields import kind_of, printable, read_name
from shared.model.recipient import EVERY_CATEGORY, Preferences, QuietHours, Recipient
from shared.model.recipient_change import read_change

#: By category, then by channel. None unsets.
Choices = dict[str, dict[str, bool | None]]

EXAMPLE = {"offers": {"email": False}, "*": {"sms": False}}
MAX_CATEGORIES = 200
_WORDS = dict.fromkeys(("true", "on", "yes", "1"), True) | dict.fromkeys(("false", "off", "no", "0"), False)
_TIMING_FIELD = re.compile(r"\s*(time[_-]?zone|quiet[_-]?hours)\s*", re.IGNORECASE)


class Timing(TypedDict, total=False):
    """Those of a recipient's fields that are to change. None unsets."""

    time_zone: str | None
    quiet_hours: QuietHours | None


class Change(msgspec.Struct, array_like=True):
    preferences: Choices = {}
    added: list[Entry] = []
    lifted: list[Entry] = []
    timing: Timing | None = None

    def __bool__(self) -> bool:
        return bool(self.preferences or self.added or self.lifted or self.timing)


def read_choices(raw: Any, channels: Mapping[str, Channel]) -> Choices:
    if not isinstance(raw, dict):
        example = '{"offers": {"email": false}}'
        raise InvalidInputError.of("", f"The body must be an object such as {example}, not {kind_of(raw)}")
    if len(raw) > MAX_CATEGORIES:
        raise InvalidInputError.of("", f"One call changes at most {MAX_CATEGORIES} categories")
    choices: Choices = {}
    for spelling, given in raw.items():
        field = printable(spelling)
        if not (name := EVERY_CATEGORY if spelling.strip() == EVERY_CATEGORY else read_name(spelling, field)):
            raise InvalidInputError.of("", "A category's name is empty")
        chosen = _read_channels(given, field, channels)
        if choices.setdefault(name, chosen) != chosen:
            raise InvalidInputError.of(name, "is given twice, with different values")
    return choices


def read_timing(raw: dict[str, Any]) -> Timing:
    return cast(Timing, read_change(raw, known_id="me").profile)


def split_own(raw: Any) -> tuple[Any, Timing]:
    """A person's own change, as what `read_choices` takes and the rest. It may have the shape that they are shown."""
    if not isinstance(raw, dict):
        return raw, {}
    timing = {key: value for key, value in raw.items() if _TIMING_FIELD.fullmatch(key)}
    choices = {key: value for key, value in raw.items() if key not in timing}
    if isinstance(choices.get("categories"), list):
        del choices["categories"]
    if isinstance(choices.get("preferences"), dict):
        for name, chosen in choices.pop("preferences").items():
            if choices.setdefault(name, chosen) != chosen:
                raise InvalidInputError.of(printable(name), "is given twice, with different values")
    return choices, read_timing(timing)


def change_for(person: Person, choices: Choices, timing: Timing | None = None) -> Change:
    """Switching on lifts that category's opt-outs alone. Only a plain address is switched off by adding one."""
    change = Change(choices, timing=timing) if person.recipient else Change()
    for name, chosen in choices.items():
        for channel, is_on in chosen.items():
            entries = [Entry(name, each) for each in person.hashes_on(channel)]
            if is_on:
                change.lifted += entries
            elif not person.recipient:
                change.added += entries
    return change


def without_exceptions(choices: Choices, preferences: Preferences) -> Choices:
    """A person who switches everything off means it, so what they had switched on earlier is unset."""
    stopped = [channel for channel, is_on in choices.get(EVERY_CATEGORY, {}).items() if is_on is False]
    unset: Choices = {
        name: dict.fromkeys(filter(chosen.get, stopped)) for name, chosen in preferences.items()
    }
    return {name: both for name in unset | choices if (both := unset.get(name, {}) | choices.get(name, {}))}


def applied(choices: Choices, preferences: Preferences) -> Preferences:
    result = {}
    for name in {**preferences, **choices}:
        both = {**preferences.get(name, {}), **choices.get(name, {})}
        if kept := {channel: is_on for channel, is_on in both.items() if is_on is not None}:
            result[name] = kept
    return result


def reverting(choices: Choices, before: Preferences) -> Choices:
    reverse: Choices = {}
    for name, chosen in choices.items():
        for channel, is_on in chosen.items():
            if (was := before.get(name, {}).get(channel)) != is_on:
                reverse.setdefault(name, {})[channel] = was
    return reverse


def reverting_timing(timing: Timing, before: Recipient) -> Timing:
    return cast(Timing, {name: was for name, new in timing.items() if (was := getattr(before, name)) != new})


def _read_channels(given: Any, field: str, channels: Mapping[str, Channel]) -> dict[str, bool | None]:
    """One value, or that of the channel `*`, is for every channel that is not named."""
    if not isinstance(given, dict):
        return dict.fromkeys(channels, _read_switch(given, field))
    named: dict[str, bool | None] = {}
    for spelling, value in given.items():
        path, channel = f"{field}.{printable(spelling)}", spelling.strip().lower()
        if channel != "*":
            channel_named(channel, channels, path)
        if named.setdefault(channel, is_on := _read_switch(value, path)) != is_on:
            raise InvalidInputError.of(path, "is given twice, with different values")
    return dict.fromkeys(channels, named.pop("*")) | named if "*" in named else named


def _read_switch(value: Any, field: str) -> bool | None:
    if value is None:
        return None
    if not isinstance(value, str | int) or (word := str(value).strip().lower()) not in _WORDS:
        raise InvalidInputError.of(field, "must be true, false, or null to unset it")
    return _WORDS[word]
