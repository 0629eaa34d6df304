"""What a provider reports, some time later, about a message that it accepted."""

from collections.abc import Collection
from dataclasses import dataclass

DELIVERED = "delivered"
UNDELIVERED = "undelivered"


class BadSignatureError(Exception):
    """The receipt is not provably from the provider."""


@dataclass(frozen=True, slots=True)
class Receipt:
    provider_id: str
    status: str  # DELIVERED, UNDELIVERED, or the provider's word for a step on the way
    detail: str = ""
    dead_contact: bool = False


def final_status(statuses: Collection[str]) -> str | None:
    """The same in any order. Of a message that went twice, one copy that arrived is enough."""
    return next((each for each in (DELIVERED, UNDELIVERED) if each in statuses), None)
