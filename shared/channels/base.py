"""A channel is a kind of address. It says what an address and a message may be, and does no I/O."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from shared.channels.settings import ChannelSettings
from shared.model.keys import hash_address
from shared.model.notification import Notification


class Channel(ABC):
    name: ClassVar[str]
    carries_attachments: ClassVar[bool] = False
    #: Such an address belongs to one recipient at a time, and is taken from them once it is dead.
    is_device: ClassVar[bool] = False

    def __init__(self, settings: ChannelSettings) -> None:
        self._missing = " and ".join(", ".join(settings.missing).rsplit(", ", 1))

    def unconfigured(self, address: str) -> str:
        """Says which settings the address needs and lacks. Empty if it lacks none."""
        return self._missing and f"the {self.name} channel is not configured; set {self._missing}"

    def parse(self, value: str) -> str:
        """The clean form of an address as people write it."""
        if cause := self.unconfigured(value):
            raise ValueError(cause)
        return self._parse(value)

    @abstractmethod
    def _parse(self, value: str) -> str:
        """Raises ValueError, with the cause but never a secret part of the value, if the address is wrong."""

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
        """Raises InvalidInputError if this channel can never carry the content. It does what `clean` does too."""

    def clean(self, notification: Notification) -> None:  # noqa: B027 - optional
        """Puts the fields that only this channel uses into their clean form, or raises InvalidInputError."""

    def copies(self, notification: Notification) -> Sequence[str]:
        """The clean addresses that get a copy. Each keeps its place for good, even once it is erased."""
        return ()

    def other_addresses(self, notification: Notification) -> Sequence[str]:
        """Clean addresses that each message names besides the contact, such as those that get a copy."""
        return ()

    def remove_other_address(self, notification: Notification, address: str) -> None:  # noqa: B027 - optional
        """Takes one of `other_addresses` out of the notification, for a person who is being erased."""

    def receiver(self, address: str) -> str | None:
        """The server that an address names, to group dead letters by. None if the operator's provider is called."""
        return None

    def parts(self, notification: Notification) -> Sequence[str]:
        """The text of each provider call, in order. Always the same for the same notification."""
        return (notification.message,)

    def display(self, address: str) -> str:
        """The address as API replies show it: without its secret part, if it has one."""
        return address
