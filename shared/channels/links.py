"""Links to unsubscribe, choose preferences or mark as seen. Each is signed, so nothing is stored until it is used.

They never expire, since people act on old email. A recipient's stops working when that recipient is deleted.
"""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from itsdangerous import BadData, Signer, URLSafeSerializer, base64_encode
from pydantic_core import to_json
from yarl import URL

from shared.channels.settings import ChannelSettings
from shared.model.notification import Notification

#: With the longest token, the header still fits the 998 octets of a line. Folding it would break the link.
MAX_PUBLIC_URL_LENGTH = 300


class OptOut(NamedTuple):
    """For an email address that was given as a plain contact."""

    client: str
    category: str
    address: str


class RecipientLink(NamedTuple):
    client: str
    category: str  # that it unsubscribes from; empty for none
    id: str
    key: str


class SeenLink(NamedTuple):
    """A row has no key yet when plain contacts are rendered, so the time tells it from a later one with its id."""

    client: str
    id: str
    made_at: int  # Unix time, in milliseconds


_Link = OptOut | RecipientLink | SeenLink

_SALTS: dict[type[_Link], str] = {
    SeenLink: "tidings.seen",
    OptOut: "tidings.unsubscribe",
    RecipientLink: "tidings.preferences",
}


class Links:
    def __init__(self, settings: ChannelSettings) -> None:
        self._root = str(URL(settings.public_url or "")).rstrip("/")
        self._signers = {kind: _signer(key, kind) for key in settings.keys[:1] for kind in _SALTS}
        # An email needs the same one for its header and for each link in its text.
        self.token = lru_cache(maxsize=2000)(self._token)
        needed = {"TIDINGS_PUBLIC_URL": self._root, "TIDINGS_SECRET_KEY": self._signers}
        #: Why no link can be made, as the end of a sentence.
        self.unavailable: str | None = None
        #: The same, for a link of any kind.
        self.requirement: str | None = None
        if unset := [name for name, value in needed.items() if not value]:
            self.unavailable = f"needs an unsubscribe link; set {' and '.join(unset)}"
            self.requirement = f"needs {' and '.join(unset)} to be set"
        elif len(self._root) > MAX_PUBLIC_URL_LENGTH:
            self.unavailable = self.requirement = (
                f"needs a TIDINGS_PUBLIC_URL of at most {MAX_PUBLIC_URL_LENGTH} characters"
            )

    def unsubscribe_url(self, link: OptOut | RecipientLink) -> str:
        return f"{self._root}/unsubscribe/{self.token(link)}"

    def preferences_url(self, link: OptOut | RecipientLink) -> str:
        return f"{self._root}/preferences/{self.token(link)}"

    def seen_url(self, link: SeenLink) -> str:
        return f"{self._root}/seen/{self._token(link)}"

    def _token(self, link: _Link) -> str:
        """Signed with the first key."""
        # Not `dumps`, whose attempt to compress takes longer than composing the email.
        return self._signers[type(link)].sign(base64_encode(to_json(link))).decode()


def link_for(client: str, notification: Notification, address: str) -> OptOut | RecipientLink:
    category = notification.category or ""
    if recipient := notification.recipient:
        return RecipientLink(client, category, recipient.id, recipient.key)
    return OptOut(client, category, address)


def read_link(keys: Sequence[str], token: str) -> OptOut | RecipientLink | None:
    """None unless one of the keys signed it."""
    return _read(keys, token, OptOut) or _read(keys, token, RecipientLink)


def read_seen_link(keys: Sequence[str], token: str) -> SeenLink | None:
    return _read(keys, token, SeenLink)


def _read[Link: (OptOut, RecipientLink, SeenLink)](
    keys: Sequence[str], token: str, kind: type[Link]
) -> Link | None:
    try:
        return kind(*_serializer(keys, kind).loads(token)) if keys else None
    except BadData:
        return None


def _signer(key: str, kind: type[_Link]) -> Signer:
    """The serializer's own would derive its key again for each signature."""
    derived = _serializer([key], kind).make_signer().derive_key()
    return Signer(derived, key_derivation="none", digest_method=sha256)


def _serializer(keys: Sequence[str], kind: type[_Link]) -> URLSafeSerializer:
    return URLSafeSerializer(keys, salt=_SALTS[kind], signer_kwargs={"digest_method": sha256})
