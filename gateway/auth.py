"""Bearer authentication."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from gateway.problems import RefusedError
from shared.actions.access import Identity, Keys

#: Puts the scheme in the OpenAPI document; `identify` does the checking.
BEARER = Depends(HTTPBearer(auto_error=False, description="`TIDINGS_API_KEY`"))


def identify(keys: Keys, authorization: str) -> Identity:
    if identity := keys.identify(authorization):
        return identity
    cause = "The key is not valid" if authorization else "No key was given"
    raise RefusedError(401, f"{cause}. Send `Authorization: Bearer KEY`.", {"WWW-Authenticate": "Bearer"})


def client_of(identity: Identity) -> str:
    if identity.client is None:
        raise RefusedError(403, "This key opens only /metrics.")
    return identity.client


async def _identity(request: Request, _: Annotated[object, BEARER]) -> Identity:
    return identify(request.app.state.keys, request.headers.get("authorization", ""))


Caller = Annotated[Identity, Depends(_identity)]


async def _client(identity: Caller) -> str:
    return client_of(identity)


Client = Annotated[str, Depends(_client)]
