"""Who an email is from, and who gets its replies and its copies."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from shared.channels.email.address import clean_address, split_name
from shared.channels.pasted import clean_pasted
from shared.model.errors import InvalidInputError
from shared.model.fields import read_with
from shared.model.notification import ERASED, Notification, Strategy

MAX_NAME_LENGTH = 200


class Party(NamedTuple):
    name: str
    address: str

    def __str__(self) -> str:
        escaped = self.name.replace("\\", "\\\\").replace('"', '\\"')
        return f'"{escaped}" <{self.address}>' if self.name else self.address


def allowed_sender(text: str) -> str:
    """One item of TIDINGS_EMAIL_SENDERS, an address or `@domain`, in lower case."""
    if (text := clean_pasted(text)).startswith("@"):
        return clean_address(f"a{text}", any_host=True).removeprefix("a")
    return clean_address(text, any_host=True).lower()


class Senders:
    def __init__(self, default: str, allowed: Iterable[str]) -> None:
        self.default = Party(split_name(default)[0], clean_address(default, any_host=True))
        self._allowed = {self.default.address.lower(), *allowed}

    def check(self, notification: Notification) -> None:
        if not notification.sender:
            return
        name, address = read_with(partial(read_party, any_host=True), notification.sender, "from")
        if self._allowed.isdisjoint((address.lower(), address[address.rindex("@") :])):
            cause = "is neither TIDINGS_EMAIL_FROM nor allowed by TIDINGS_EMAIL_SENDERS"
            raise InvalidInputError.of("from", cause)
        notification.sender = address
        notification.from_name = notification.from_name or name or None

    def of(self, notification: Notification) -> Party:
        address = notification.sender or self.default.address
        usual_name = self.default.name if address.lower() == self.default.address.lower() else ""
        return Party(notification.from_name or usual_name, address)


def check_recipients(notification: Notification) -> None:
    """Cleans `replyTo`, `cc` and `bcc`. An address that is given twice keeps its first place."""
    if notification.reply_to:
        notification.reply_to = str(read_with(read_party, notification.reply_to, "replyTo"))
    seen: set[str] = set()
    if notification.cc:
        notification.cc = [str(party) for party in _unseen(notification.cc, "cc", seen)]
    if notification.bcc:
        notification.bcc = [party.address for party in _unseen(notification.bcc, "bcc", seen)] or None


def copies_of(notification: Notification) -> list[str]:
    return [split_name(text)[1] for text in (*(notification.cc or ()), *(notification.bcc or ()))]


def copies_due(notification: Notification, excluded: Iterable[str]) -> list[str]:
    """Also leaves out whoever was erased, or gets the email as a contact."""
    if not (notification.cc or notification.bcc):
        return []
    left_out = [ERASED, *excluded]
    if notification.strategy is not Strategy.FIRST:
        left_out += [contact.value for contact in notification.contacts if contact.type == "email"]
    identities = {address.lower() for address in left_out}
    return [address for address in copies_of(notification) if address.lower() not in identities]


def _unseen(texts: list[str], field: str, seen: set[str]) -> Iterable[Party]:
    for index, text in enumerate(texts):
        party = read_with(read_party, text, f"{field}[{index}]")
        if party.address.lower() not in seen:
            seen.add(party.address.lower())
            yield party


def read_party(text: str, *, any_host: bool = False) -> Party:
    address, name = clean_address(text, any_host=any_host), split_name(text)[0]
    if len(name) > MAX_NAME_LENGTH:
        raise ValueError(f"has a name longer than {MAX_NAME_LENGTH} characters")
    return Party(name, address)
