"""Who a key belongs to, and what it opens."""

import hashlib
import time
from typing import NamedTuple

from shared.features.clients.store import ClientStore
from shared.model.client import Client
from shared.model.errors import NotFoundError
from shared.settings import AccessSettings, CallbackSettings

CLIENT_KEY_PREFIX = "tk_"
#: How long a revoked key may go on working.
_CACHE_SECONDS = 1.0


class Identity(NamedTuple):
    client: Client | None  # None for the key that opens only /metrics
    is_operator: bool = False

    @property
    def reads_metrics(self) -> bool:
        return self.is_operator or self.client is None


def hash_key(key: str) -> bytes:
    """Keys are stored and looked up by hash. A client's key is random, so a slow hash would add nothing."""
    return hashlib.sha256(key.encode(errors="replace")).digest()


class Keys:
    def __init__(self, store: ClientStore, access: AccessSettings, callback: CallbackSettings) -> None:
        url = callback.callback_url
        self.default_client = Client(callback_url=url.get_secret_value() if url else None)
        configured = (
            (access.metrics_key, Identity(None)),
            (access.api_key, Identity(self.default_client, True)),
        )
        self._configured = {hash_key(key.get_secret_value()): identity for key, identity in configured if key}
        self._store = store
        self._recent: dict[bytes, tuple[Identity, float]] = {}

    def configured(self, authorization: str) -> Identity | None:
        """Only the keys in the settings, which need no database."""
        return self._configured.get(hash_key(_bearer(authorization)))

    async def identify(self, authorization: str) -> Identity | None:
        if (key := _bearer(authorization)).startswith(CLIENT_KEY_PREFIX):
            return await self.by_hash(hash_key(key))
        return self._configured.get(hash_key(key))

    async def by_hash(self, key_hash: bytes) -> Identity | None:
        if identity := self._configured.get(key_hash):
            return identity
        now = time.monotonic()
        if (recent := self._recent.get(key_hash)) and recent[1] > now:
            return recent[0]
        if (client := await self._store.by_key(key_hash)) is None:
            return None
        self._recent[key_hash] = (identity := Identity(client), now + _CACHE_SECONDS)
        return identity

    async def require_client(self, name: str) -> None:
        """One whose keys have been revoked still exists."""
        if name != self.default_client.name and not await self._store.exists(name):
            raise NotFoundError(f"There is no client `{name}`")


def _bearer(authorization: str) -> str:
    scheme, _, key = authorization.strip().partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""
