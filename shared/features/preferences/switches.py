"""A person's preferences and the opt-outs of their addresses, seen as one switch for each category and channel."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shared.model.recipient import (
    EVERY_CATEGORY,
    INBOX,
    NO_RULES,
    Category,
    Preferences,
    Recipient,
    StoredContact,
    switched_off,
)


class Person(NamedTuple):
    client: str
    contacts: Sequence[StoredContact]
    #: None for a plain address, which has opt-outs but no preferences.
    recipient: Recipient | None = None

    @classmethod
    def of(cls, client: str, recipient: Recipient) -> Person:
        return cls(client, recipient.contacts, recipient)

    @property
    def preferences(self) -> Preferences:
        return self.recipient.preferences if self.recipient else {}

    @property
    def channels(self) -> list[str]:
        return list(dict.fromkeys(contact.type for contact in self.contacts))

    def hashes_on(self, channel: str) -> list[str]:
        return [contact.hash for contact in self.contacts if contact.type == channel]


class Entry(NamedTuple):
    """A suppression of one of a person's addresses. With a category, it is an opt-out."""

    category: str
    address_hash: str


@dataclass
class Switches:
    person: Person
    #: Those that are defined, and any other that the person has a setting for or was sent.
    categories: Mapping[str, Category]
    entries: Collection[Entry]

    def is_on(self, name: str, channel: str) -> bool:
        category = self.categories.get(name, NO_RULES)
        if category.required:
            return True
        if self.is_suppressed(channel, name, EVERY_CATEGORY):
            return False
        return not (self.person.recipient and switched_off(self.person.preferences, name, category, channel))

    def is_suppressed(self, channel: str, *names: str) -> bool:
        """Only if every address is: while one still gets messages, the person must be able to switch them off."""
        hashes = self.person.hashes_on(channel)
        return bool(hashes) and all(
            any(Entry(name, each) in self.entries for name in names) for each in hashes
        )

    def channels_of(self, name: str) -> list[str]:
        """Those of the person's that it goes by, or has a setting for."""
        usual, chosen = self.categories.get(name, NO_RULES).channels, self.person.preferences.get(name, {})
        channels = [
            channel
            for channel in self.person.channels
            if not usual or channel in usual or channel in chosen or self.is_suppressed(channel, name)
        ]
        return [*channels, INBOX] if self._has_inbox(name) else channels

    def settings(self) -> Preferences:
        """What the person has chosen, in either way. A required category has no choice."""
        settings = {}
        for name in (*self.categories, EVERY_CATEGORY):
            opted_out = [channel for channel in self.person.channels if self.is_suppressed(channel, name)]
            channels = [*self.person.preferences.get(name, {}), *opted_out]
            if channels and not self.categories.get(name, NO_RULES).required:
                settings[name] = {channel: self.is_on(name, channel) for channel in channels}
        return settings

    def _has_inbox(self, name: str) -> bool:
        """It is no contact: every recipient has one, which is used only where it is named."""
        if not self.person.recipient:
            return False
        if INBOX in self.person.preferences.get(name, {}):
            return True
        if name == EVERY_CATEGORY:
            return any(
                not each.required and self._has_inbox(other) for other, each in self.categories.items()
            )
        return INBOX in (self.categories.get(name, NO_RULES).channels or ())
