"""Unsubscribe links. Their token is signed, so nothing is stored until somebody uses it."""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from itsdangerous import BadData, URLSafeSerializer, base64_encode
from pydantic_core import to_json
from yarl import URL

from shared.channels.settings import ChannelSettings

#: With the longest token, the header still fits the 998 octets of a line. Folding it would break the link.
MAX_PUBLIC_URL_LENGTH = 300


class OptOut(NamedTuple):
    client: str
    category: str
    address: str


class UnsubscribeLinks:
    def __init__(self, settings: ChannelSettings) -> None:
        self._keys = settings.keys
        self._root = str(URL(settings.public_url or "")).rstrip("/")
        needed = {"TIDINGS_PUBLIC_URL": self._root, "TIDINGS_SECRET_KEY": self._keys}
        #: Why no link can be made, as the end of a sentence about `category`.
        self.unavailable: str | None = None
        if unset := [name for name, value in needed.items() if not value]:
            self.unavailable = f"needs an unsubscribe link; set {' and '.join(unset)}"
        elif len(self._root) > MAX_PUBLIC_URL_LENGTH:
            self.unavailable = f"needs a TIDINGS_PUBLIC_URL of at most {MAX_PUBLIC_URL_LENGTH} characters"

    def headers(self, opt_out: OptOut) -> str:
        """An email's header lines for one-click unsubscribe (RFC 8058)."""
        return (
            f"List-Unsubscribe: <{self._root}/unsubscribe/{unsubscribe_token(self._keys, opt_out)}>\r\n"
            "List-Unsubscribe-Post: List-Unsubscribe=One-Click\r\n"
        )


def unsubscribe_token(keys: Sequence[str], opt_out: OptOut) -> str:
    """Signed with the first key. It never expires, since people act on old email."""
    # Not `dumps`, whose attempt to compress takes longer than composing the email.
    return _serializer(keys[:1]).make_signer().sign(base64_encode(to_json(opt_out))).decode()


def read_unsubscribe_token(keys: Sequence[str], token: str) -> OptOut | None:
    """None unless one of the keys signed it."""
    try:
        return OptOut(*_serializer(keys).loads(token))
    except BadData:
        return None


def _serializer(keys: Sequence[str]) -> URLSafeSerializer:
    return URLSafeSerializer(keys, salt="tidings.unsubscribe", signer_kwargs={"digest_method": sha256})
