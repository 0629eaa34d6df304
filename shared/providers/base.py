"""A provider is a service that reaches a channel. Timeouts, retries, rates and redaction are the caller's work."""

from abc import ABC, abstractmethod
from asyncio import CancelledError
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2s
from typing import ClassVar, Protocol

from shared.channels.base import Channel
from shared.channels.settings import ChannelSettings
from shared.model.errors import LocalLimitError
from shared.model.notification import Notification
from shared.model.outcome import Outcome
from shared.model.receipt import BadSignatureError, Receipt
from shared.model.units import Rate
from shared.net.connector import sent_nothing
from shared.net.http import CallFailedError, Pools


class RefusalCheck(Protocol):
    """Checks an account's refusal of an address against its other replies."""

    def note_success(self, account: str) -> None: ...

    async def is_credible(self, account: str, envelope: Envelope, address_hash: str, domain: str) -> bool: ...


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
    #: Those of the channel's `copies` that have opted out.
    suppressed: Collection[str] = ()
    #: One of `copies`, if the contact has had the message and this call is for that address alone.
    copy: str | None = None
    claim_number: int = 0
    refusal_check: RefusalCheck | None = None
    #: For a call that times out. A provider clears it while it knows that the service has none of the message.
    may_have_arrived: bool = True

    @property
    def delivery_id(self) -> str:
        """The same on every repeat, and different for each contact, so that a receiver can drop repeats."""
        return f"{self.key}-{self.contact_index}" if self.contact_index else self.key


def fingerprint(address: str) -> str:
    """Tells addresses apart, in a destination or a rate's unit, without showing them."""
    return blake2s(address.encode(), digest_size=8).hexdigest()


class Provider(ABC):
    channel_type: ClassVar[type[Channel]]
    settings_type: ClassVar[type[ChannelSettings]] = ChannelSettings

    #: Limits that hold unless TIDINGS_RATE_LIMITS overrides them. A key is the channel's name, for all its
    #: traffic, or `name.unit`, for each unit that `rate_units` reports.
    default_rates: ClassVar[Mapping[str, Rate]] = {}

    #: The most calls that one process makes to one destination at a time.
    max_concurrency: int = 512

    def __init__(self, settings: ChannelSettings, pools: Pools) -> None:
        """Connects to nothing. Raises SetupError if the account's settings cannot be used."""
        self.channel = self.channel_type(settings)
        self._pools = pools

    async def send(self, envelope: Envelope) -> Outcome:
        """Makes one provider call and reports any failure as an outcome. Is cancelled at the send timeout.

        Raises LocalLimitError if this process cannot get a socket.
        """
        if cause := self.channel.unconfigured(envelope.address):
            return Outcome.misconfigured(cause, account_wide=True)
        try:
            return await self._send(envelope)
        except CallFailedError as error:
            return error.outcome
        except CancelledError as error:
            if sent_nothing(error):
                envelope.may_have_arrived = False
            raise

    async def verify(self) -> Outcome | None:
        """Checks the credentials without sending anything; None if there are none to check."""
        try:
            return None if self.channel.unconfigured("") else await self._verify()
        except CallFailedError as error:
            return error.outcome
        except LocalLimitError as error:
            return Outcome.transient(str(error))

    @abstractmethod
    async def _send(self, envelope: Envelope) -> Outcome: ...

    async def _verify(self) -> Outcome | None:
        return None

    @property
    def concurrency(self) -> int:
        """The calls that backlogs may fill. The rest of `max_concurrency` is for flows that have few."""
        return self.max_concurrency - self.max_concurrency // 20

    def account(self, address: str) -> str | None:
        """Names the credentials that reach this address; None if the address is a URL that needs none of ours."""
        return self.channel.name

    def destination(self, address: str) -> str:
        """Names what is slow as one. It is stored and logged, so it holds no secret."""
        return self.channel.name

    def rate_units(self, address: str) -> Mapping[str, str]:
        """For each `name.unit` limit that covers this address, which unit it is in. Holds no secret."""
        return {name: self.destination(address) for name in self.default_rates if "." in name}

    def secrets(self, address: str) -> Iterable[str]:
        """Texts to blank out of an outcome's detail, since providers echo what they are sent."""
        return ()

    def read_receipt(self, path_and_query: str, headers: Mapping[str, str], body: bytes) -> Receipt:
        """Reads a provider's call to the gateway. `path_and_query` is what follows TIDINGS_PUBLIC_URL.

        Raises BadSignatureError unless the provider signed it, and InvalidInputError if it is no receipt.
        """
        raise BadSignatureError(f"the {self.channel.name} channel has no receipts")

    async def close(self) -> None:  # noqa: B027 - optional
        """Releases connections."""
