"""What the browser holds: encrypted and signed, so that it tells its reader nothing about the key."""

import base64
import hmac
import secrets
from collections.abc import Sequence
from typing import NamedTuple

from cryptography.fernet import Fernet, InvalidToken, MultiFernet

from shared.features.clients.access import hash_key

ROOT = "/console"
LIFETIME = 12 * 3600


class Session(NamedTuple):
    csrf: str
    key_hash: bytes  # empty before signing in

    @classmethod
    def new(cls, key_hash: bytes = b"") -> Session:
        return cls(secrets.token_hex(16), key_hash)


class TokenCipher:
    """The first of the secret keys encrypts, and any of them decrypts."""

    def __init__(self, secret_keys: Sequence[str], purpose: str) -> None:
        label = f"tidings.console.{purpose}".encode()
        derived = (hmac.digest(key.encode(), label, "sha256") for key in secret_keys)
        self._fernet = MultiFernet(Fernet(base64.urlsafe_b64encode(key)) for key in derived)

    def encrypt(self, session: Session) -> str:
        # Padding would be quoted in a cookie, and cut off a link by some terminals.
        return self._fernet.encrypt(session.csrf.encode() + b":" + session.key_hash).decode().rstrip("=")

    def decrypt(self, token: str) -> Session | None:
        """None if it is not ours, or too old."""
        padded = token + "=" * (-len(token) % 4)
        try:
            csrf, _, key_hash = self._fernet.decrypt(padded.encode(), LIFETIME).partition(b":")
        except InvalidToken:
            return None
        return Session(csrf.decode(), key_hash)


def sign_in_link(gateway_url: str, secret_keys: Sequence[str], key: str) -> str:
    token = TokenCipher(secret_keys, "link").encrypt(Session.new(hash_key(key)))
    return f"{gateway_url}{ROOT}/enter?token={token}"
