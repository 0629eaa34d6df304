"""What a provider reports, some time later, about a message that it accepted."""

from collections.abc import Iterable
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


def final_state(receipts: Iterable[Receipt]) -> str | None:
    """The same in any order. Of a message that went twice, one copy that arrived is enough."""
    statuses = {receipt.status for receipt in receipts}
    return next((state for state in (DELIVERED, UNDELIVERED) if state in statuses), None)
