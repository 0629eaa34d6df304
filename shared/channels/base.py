"""What a channel is. Timeouts, retries, pacing, redaction and the audit trail are the caller's work."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2s
from typing import ClassVar, Protocol

from shared.model.keys import hash_address
from shared.model.notification import Notification
from shared.model.outcome import Outcome
from shared.model.receipt import BadSignatureError, Receipt
from shared.model.units import Rate
from shared.net.urls import parse_url


class NotConfiguredError(ValueError):
    def __init__(self, channel: str, settings: str) -> None:
        super().__init__(f"the {channel} channel is not configured; set {settings}")


class CallFailedError(Exception):
    """Ends a provider call early. It never leaves a channel: `send` returns its outcome."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.detail)
        self.outcome = outcome


class Judge(Protocol):
    """Weighs an account's word that an address is dead against its other replies."""

    def note_success(self, account: str) -> None: ...

    async def believes(self, account: str, envelope: "Envelope", address_hash: str, domain: str) -> bool: ...


@dataclass(slots=True)
class Envelope:
    """One provider call: one part of one notification for one contact."""

    key: str
    client: str
    notification: Notification
    contact_index: int
    address: str
    text: str
    part: int = 0
    #: The bytes of `notification.attachments`, in order, for a channel that carries them.
    attachments: Sequence[bytes] = ()
    #: Those of `other_addresses` that have opted out.
    suppressed: Collection[str] = ()
    #: One of `copies`, if the contact has had the message and this call is for that address alone.
    copy: str | None = None
    claim: int = 0
    judge: Judge | None = None
    #: For a call that times out. A channel clears it while it knows that the provider has none of the message.
    may_have_arrived: bool = True

    @property
    def delivery_id(self) -> str:
        """The same on every repeat, and different for each contact, so that a receiver can drop repeats."""
        return f"{self.key}-{self.contact_index}" if self.contact_index else self.key


def fingerprint(address: str) -> str:
    """Tells addresses apart, in a destination or a rate's unit, without showing them."""
    return blake2s(address.encode(), digest_size=8).hexdigest()


class Channel(ABC):
    name: ClassVar[str]

    #: Limits that hold unless TIDINGS_RATE_LIMITS overrides them. A key is the channel's name, for all its
    #: traffic, or `name.unit`, for each unit that `rate_units` reports.
    default_rates: ClassVar[Mapping[str, Rate]] = {}

    #: The most calls that one process makes to one destination at a time.
    max_concurrency: int = 512

    carries_attachments: ClassVar[bool] = False

    @abstractmethod
    def parse(self, value: str) -> str:
        """The clean form of an address as people write it. Does no I/O.

        Raises ValueError, with the cause but never a secret part of the value, if the address is wrong or
        the settings needed to reach it are absent.
        """

    def display_name(self, value: str) -> str | None:
        """The person's name in an address as it was written, if the channel can show one. May raise ValueError."""
        return None

    def identity(self, address: str) -> str:
        """Equal for two clean addresses that reach the same inbox, so that it gets one message."""
        return address

    def address_hash(self, address: str) -> str:
        """What rows and opt-outs are found by."""
        return hash_address(self.name, self.identity(address))

    def check(self, notification: Notification) -> None:  # noqa: B027 - optional
        """Raises InvalidInputError if this channel can never carry the content.

        It may also put the fields that only it uses into their clean form.
        """

    def copies(self, notification: Notification) -> Sequence[str]:
        """The clean addresses that get a copy. Each keeps its place for good, even once it is erased."""
        return ()

    def other_addresses(self, notification: Notification) -> Sequence[str]:
        """Clean addresses that each message names besides the contact, such as those that get a copy."""
        return ()

    def remove_other_address(self, notification: Notification, address: str) -> None:  # noqa: B027 - optional
        """Takes one of `other_addresses` out of the notification, for a person who is being erased."""

    @abstractmethod
    def destination(self, address: str) -> str:
        """Names what is slow, or asks for a pause, as one. It is stored and logged, so it holds no secret."""

    def receiver(self, address: str) -> str | None:
        """The server that an address names, to group dead letters by. None if the operator's provider is called."""
        return parse_url(address).origin if address.startswith(("http://", "https://")) else None

    def rate_units(self, address: str) -> Mapping[str, str]:
        """For each `name.unit` limit that covers this address, which unit it is in. Holds no secret."""
        return {}

    def parts(self, notification: Notification) -> Sequence[str]:
        """The text of each provider call, in order. Always the same for the same notification."""
        return (notification.message,)

    @abstractmethod
    async def send(self, envelope: Envelope) -> Outcome:
        """Makes one provider call and reports any failure as an outcome. Is cancelled at the send timeout."""

    @abstractmethod
    async def verify(self) -> Outcome | None:
        """Checks the credentials without sending anything; None if there are none to check."""

    def display(self, address: str) -> str:
        """The address as API replies show it: without its secret part, if it has one."""
        return address

    def secrets(self, address: str) -> Iterable[str]:
        """Texts to blank out of an outcome's detail, since providers echo what they are sent."""
        return ()

    def read_receipt(self, path_and_query: str, headers: Mapping[str, str], body: bytes) -> Receipt:
        """Reads a provider's call to the gateway. `path_and_query` is what follows TIDINGS_PUBLIC_URL.

        Raises BadSignatureError unless the provider signed it, and InvalidInputError if it is no receipt.
        """
        raise BadSignatureError(f"the {self.name} channel has no receipts")

    async def close(self) -> None:  # noqa: B027 - optional
        """Releases connections."""
