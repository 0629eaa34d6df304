"""The one vocabulary in which every channel reports a provider call."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum


class Result(StrEnum):
    SENT = "sent"
    TRANSIENT = "transient"
    THROTTLED = "throttled"
    PERMANENT = "permanent"
    SUPPRESSED = "suppressed"  # never from a channel: no call was made


@dataclass(slots=True)
class Outcome:
    result: Result
    detail: str = ""
    provider_id: str | None = None
    retry_after: float = 0.0  # 0 if the provider named no time
    dead_contact: bool = False
    bad_credentials: bool = False
    may_have_arrived: bool = False
    #: Any other call through this account would fare the same now, whatever its message, sender and address.
    account_wide: bool = False
    #: Throttled because this process got no connection. Other processes may have some, and need not pause.
    lacks_connection: bool = False
    #: A "no such address" that is not credible. Each must be on record to be confirmed, so it opens no circuit.
    is_doubted: bool = False
    #: By address, the outcome of each `cc` or `bcc` that did not go with a message that was sent.
    copies: Mapping[str, Outcome] | None = None

    @classmethod
    def sent(cls, detail: str = "", provider_id: str | None = None) -> Outcome:
        return cls(Result.SENT, detail, provider_id)

    @classmethod
    def transient(cls, detail: str, *, account_wide: bool = False) -> Outcome:
        return cls(Result.TRANSIENT, detail, account_wide=account_wide)

    @classmethod
    def unknown(cls, detail: str) -> Outcome:
        """The provider may have taken it, so a retry may be a repeat."""
        return cls(Result.TRANSIENT, detail, may_have_arrived=True)

    @classmethod
    def misconfigured(cls, detail: str, *, account_wide: bool = False) -> Outcome:
        """Our credentials or set-up are wrong. Transient, as the operator can mend it before the next try."""
        return cls(Result.TRANSIENT, detail, bad_credentials=True, account_wide=account_wide)

    @classmethod
    def suppressed(cls) -> Outcome:
        return cls(Result.SUPPRESSED, "the contact is on the suppression list")

    @classmethod
    def throttled(cls, detail: str, retry_after: float = 0.0, *, account_wide: bool = False) -> Outcome:
        return cls(Result.THROTTLED, detail, retry_after=retry_after, account_wide=account_wide)

    @classmethod
    def permanent(cls, detail: str, *, dead_contact: bool = False) -> Outcome:
        return cls(Result.PERMANENT, detail, dead_contact=dead_contact)
