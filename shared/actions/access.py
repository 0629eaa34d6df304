"""Who a key belongs to, and what it opens."""

import hashlib
from typing import NamedTuple

from pydantic import SecretStr

from shared.model.notification import DEFAULT_CLIENT


class Identity(NamedTuple):
    client: str | None
    is_operator: bool = False
    reads_metrics: bool = False


_OPERATOR = Identity(DEFAULT_CLIENT, is_operator=True, reads_metrics=True)
_SCRAPER = Identity(None, reads_metrics=True)


def key_digest(key: str) -> bytes:
    """Keys are looked up by digest, so the time that a look-up takes says nothing about a key."""
    return hashlib.sha256(key.encode(errors="replace")).digest()


class Keys:
    def __init__(self, api_key: SecretStr | None, metrics_key: SecretStr | None) -> None:
        self._identities = {
            key_digest(key.get_secret_value()): identity
            for key, identity in ((metrics_key, _SCRAPER), (api_key, _OPERATOR))
            if key
        }

    def identify(self, authorization: str) -> Identity | None:
        scheme, _, key = authorization.strip().partition(" ")
        return self._identities.get(key_digest(key.strip())) if scheme.lower() == "bearer" else None
