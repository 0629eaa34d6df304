from enum import StrEnum
from typing import NamedTuple

from shared.model.keys import Key


class SuppressionReason(StrEnum):
    """Weakest first. A contact has one entry for each category, which keeps the strongest reason given."""

    DEAD_CONTACT = "dead-contact"
    MANUAL = "manual"
    UNSUBSCRIBED = "unsubscribed"


class Suppression(NamedTuple):
    id: Key  # it also tells when this was added
    client: str
    address_hash: Key
    category: str  # empty for all of them
    channel: str
    address: str
    reason: SuppressionReason
    detail: str = ""
