"""Adds clients, and replaces or revokes their keys. A key is shown once, and only its hash is stored."""

import secrets

from shared.features.clients.access import CLIENT_KEY_PREFIX, hash_key
from shared.features.clients.store import ClientStore
from shared.model.client import Client
from shared.model.errors import ConflictError, NotFoundError
from shared.model.notification import DEFAULT_CLIENT


async def add_client(store: ClientStore, client: Client) -> str:
    if client.name == DEFAULT_CLIENT:
        raise ConflictError(f"`{DEFAULT_CLIENT}` is the operator's client; its key is TIDINGS_API_KEY")
    if not await store.add(client, hash_key(key := _new_key())):
        raise ConflictError(f"the client `{client.name}` exists; `tidings clients rotate` gives it a new key")
    return key


async def find_client(store: ClientStore, name: str) -> Client:
    for record in await store.all():
        if record.client.name == name:
            return record.client
    raise NotFoundError(f"there is no client `{name}`")


async def rotate_key(store: ClientStore, name: str, overlap: float) -> str:
    await find_client(store, name)
    await store.replace_keys(name, hash_key(key := _new_key()), overlap)
    return key


async def revoke_keys(store: ClientStore, name: str) -> None:
    await find_client(store, name)
    await store.replace_keys(name, None, 0.0)


def _new_key() -> str:
    return CLIENT_KEY_PREFIX + secrets.token_hex(24)
