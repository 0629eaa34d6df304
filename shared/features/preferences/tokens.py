"""Tokens for a recipient's own browser or app. Each is signed, so none is stored."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from typing import NamedTuple

from itsdangerous import BadData, URLSafeSerializer
from pydantic import Field

from shared.channels.links import Links, RecipientLink
from shared.features.clients.store import ClientStore
from shared.features.recipients.store import RecipientStore
from shared.model.errors import ConflictError
from shared.model.notification import DEFAULT_CLIENT
from shared.model.recipient import Recipient
from shared.model.views import View

LIFETIME = 3600


class Grant(NamedTuple):
    client: str
    id: str
    key: str
    expires_at: int  # Unix time
    #: Of its client's keys, so that a token made with a stolen key ends with that key.
    generation: int = 0

    @property
    def has_expired(self) -> bool:
        return time.time() >= self.expires_at


class TokenView(View):
    token: str = Field(description="Opens only `/me`, as `Authorization: Bearer TOKEN`.")
    expires_at: datetime
    preferences_url: str | None = Field(description="It does not expire. Null without TIDINGS_PUBLIC_URL.")


@dataclass
class Tokens:
    secret_keys: Sequence[str]
    links: Links
    recipients: RecipientStore
    clients: ClientStore

    async def issue(self, client: str, recipient: Recipient) -> TokenView:
        if not self.secret_keys:
            raise ConflictError("A token needs TIDINGS_SECRET_KEY, which is not set")
        if (generation := await self.generation(client)) is None:
            raise ConflictError(f"The client `{client}` has no valid key, so its tokens would not work")
        grant = Grant(client, recipient.id, recipient.key, int(time.time()) + LIFETIME, generation)
        link = RecipientLink(client, "", recipient.id, recipient.key)
        return TokenView(
            token=serializer(self.secret_keys[:1]).dumps(grant),
            expires_at=datetime.fromtimestamp(grant.expires_at, UTC),
            preferences_url=None if self.links.unavailable else self.links.preferences_url(link),
        )

    def read(self, token: str) -> Grant | None:
        """None unless one of the keys signed it and it has not expired."""
        if self.secret_keys:
            with suppress(BadData):
                grant = Grant(*serializer(self.secret_keys).loads(token))
                return None if grant.has_expired else grant
        return None

    async def holder(self, grant: Grant) -> Recipient | None:
        """None once the recipient has been deleted, or a key of its client has ended."""
        recipient = await self.recipients.get((grant.client, grant.id))
        is_valid = (
            recipient
            and recipient.key == grant.key
            and await self.generation(grant.client) == grant.generation
        )
        return recipient if is_valid else None

    async def generation(self, client: str) -> int | None:
        """None if it has no valid key."""
        return 0 if client == DEFAULT_CLIENT else await self.clients.key_generation(client)


def serializer(keys: Sequence[str]) -> URLSafeSerializer:
    """Its salt differs from the links', so neither passes for the other."""
    return URLSafeSerializer(keys, salt="tidings.token", signer_kwargs={"digest_method": sha256})
