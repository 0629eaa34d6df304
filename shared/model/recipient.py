"""A person as they are stored, and the rules that say what may be sent to them.

msgspec reads these, as every notification with `to` needs them twice, in a tenth of pydantic's time.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from hashlib import md5

import msgspec

from shared.model.keys import hash_address
from shared.model.local_time import end_of_period

MAX_RECIPIENT_BYTES = 32_000
#: In preferences and opt-outs, for every category but the required ones.
EVERY_CATEGORY = "*"
#: Every recipient has this channel, but it is used only where it is named.
INBOX = "inbox"
#: Quiet hours do not apply to these, since they disturb nobody.
SILENT_CHANNELS = (INBOX, "webhook")

#: In seconds. A deletion waits this long for notifications that are being accepted; a slower one checks again.
READ_LIFE = 0.25

#: By category, then by channel.
Preferences = dict[str, dict[str, bool]]

_NO_DATA = msgspec.Raw(b"{}")


class _Stored(msgspec.Struct, omit_defaults=True, rename="camel"):
    def to_json(self) -> bytes:
        return msgspec.json.encode(self)


class StoredContact(_Stored):
    type: str
    value: str
    hash: str
    name: str | None = None
    #: A webhook's. After a rotation the old one signs too, until that Unix time.
    secret: str | None = None
    old_secret: str | None = None
    old_secret_until: float | None = None
    #: A device's, in Unix time. It belongs to whoever registered it last.
    registered_at: float | None = None


class QuietHours(_Stored):
    start: str = msgspec.field(name="from")
    end: str = msgspec.field(name="until")


class Recipient(_Stored):
    id: str
    #: New each time that the id is used again, so that no link or token opens the next person's data.
    key: str
    #: Raised by each change. A write that is based on an older one changes nothing.
    version: int
    contacts: tuple[StoredContact, ...] = ()
    name: str | None = None
    locale: str | None = None
    time_zone: str | None = None
    quiet_hours: QuietHours | None = None
    #: JSON, so that its numbers keep their digits.
    data: msgspec.Raw = _NO_DATA
    preferences: Preferences = {}

    def contacts_on(self, channels: Sequence[str] | None) -> Sequence[StoredContact]:
        """In the order of `channels`. All of them, if that is None."""
        if channels is None:
            return self.contacts
        contacts = self.contacts
        if INBOX in channels:
            contacts += (StoredContact(INBOX, self.id, inbox_hash(self.id)),)
        return [contact for channel in channels for contact in contacts if contact.type == channel]

    def quiet_until(self, now: datetime, default_zone: str) -> datetime | None:
        if not (hours := self.quiet_hours):
            return None
        return end_of_period(hours.start, hours.end, self.time_zone or default_zone, now)

    def contact(self, channel: str, value: str) -> StoredContact | None:
        for each in self.contacts:
            # An email address is the same in any letter case.
            if each.type == channel and (
                each.value == value or (channel == "email" and each.value.lower() == value.lower())
            ):
                return each
        return None


class DigestRule(_Stored):
    #: One or the other: a duration, or a time of day.
    window: str | None = None
    at: str | None = None
    template: str | None = None
    first_at_once: bool = False


class Category(_Stored):
    label: str | None = None
    description: str | None = None
    channels: tuple[str, ...] | None = None
    strategy: str | None = None
    sensitive: bool = False
    required: bool = False
    opt_in: bool = False
    escalate_after: str | None = None
    limit: str | None = None
    digest: DigestRule | None = None


#: Stands for a category that was never defined, and for none.
NO_RULES = Category()

read_recipient = msgspec.json.Decoder(Recipient).decode
read_category = lru_cache(1024)(msgspec.json.Decoder(Category).decode)


def recipient_hash(recipient_id: str) -> str:
    """What a callback about them is indexed by, as if it were one of its addresses."""
    return hash_address("recipient", recipient_id)


def inbox_hash(recipient_id: str) -> str:
    """MD5, since a broadcast's expansion makes it too, in SQL."""
    return md5(f"{INBOX}:{recipient_id}".encode(), usedforsecurity=False).hexdigest()


def switched_off(preferences: Preferences, name: str | None, category: Category, channel: str) -> str | None:
    """The rule by which nothing in this category may go on this channel, if any. Suppressions come before these."""
    if category.required:
        return None
    if (chosen := preferences.get(name or "", {}).get(channel)) is not None:
        return None if chosen else f"the recipient has switched `{name}` off for {channel}"
    if preferences.get(EVERY_CATEGORY, {}).get(channel) is False:
        return f"the recipient has switched every category off for {channel}"
    return f"the recipient has not opted in to `{name}` for {channel}" if category.opt_in else None
