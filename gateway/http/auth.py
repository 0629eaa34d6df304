"""Bearer authentication."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from gateway.http.problems import RefusedError
from shared.features.clients.access import Identity, Keys
from shared.model.client import Client as ClientRecord
from shared.model.errors import InvalidInputError
from shared.model.fields import read_name

#: Puts the scheme in the OpenAPI document; `identify` does the checking.
_BEARER = Depends(HTTPBearer(auto_error=False, description="`TIDINGS_API_KEY`, or a client's key"))


async def identify(keys: Keys, authorization: str) -> Identity:
    if identity := await keys.identify(authorization):
        return identity
    cause = "The key is not valid" if authorization else "No key was given"
    raise RefusedError(401, f"{cause}. Send `Authorization: Bearer KEY`.", {"WWW-Authenticate": "Bearer"})


def client_of(identity: Identity) -> ClientRecord:
    if identity.client is None:
        raise RefusedError(403, "This key opens only /metrics.")
    return identity.client


async def _identity(request: Request, _: Annotated[object, _BEARER]) -> Identity:
    return await identify(request.app.state.runtime.keys, request.headers.get("authorization", ""))


Caller = Annotated[Identity, Depends(_identity)]


def clients_named(request: Request) -> set[str]:
    given = request.query_params.multi_items()
    return {read_name(value, "client") for name, value in given if name.strip(" _-").lower() == "client"}


def client_in_scope(request: Request, own: str, *, is_operator: bool) -> str | None:
    """The caller's own client. For the operator, the one in `?client=`, if any."""
    named, *others = clients_named(request) or {""}
    if others:
        raise InvalidInputError.of("client", "is given twice, with different values")
    if is_operator:
        return named or None
    if named not in ("", own):
        raise RefusedError(403, "Another client's data needs the operator's key.")
    return own


def require_operator(*, is_operator: bool) -> None:
    if not is_operator:
        raise RefusedError(403, "This needs the operator's key.")


async def _client(request: Request, identity: Caller) -> str:
    own = client_of(identity).name
    return client_in_scope(request, own, is_operator=identity.is_operator) or own


Client = Annotated[str, Depends(_client)]


async def _known_client(request: Request, client: Client) -> str:
    await request.app.state.runtime.keys.require_client(client)
    return client


async def _operator(identity: Caller) -> None:
    require_operator(is_operator=identity.is_operator)


#: For a call that adds data, which under a misspelt name would never take effect.
KnownClient = Annotated[str, Depends(_known_client)]
OPERATOR_ONLY = Depends(_operator)
