"""Bearer authentication."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from gateway.http.key_checks import KeyChecks
from gateway.http.problems import HttpError
from gateway.http.services import KeysDep
from shared.features.clients.access import Identity
from shared.model.client import Client
from shared.model.errors import InvalidInputError
from shared.model.fields import read_name

#: Puts the scheme in the OpenAPI document; `identify` does the checking.
BEARER = Depends(HTTPBearer(auto_error=False, description="`TIDINGS_API_KEY`, or a client's key"))


async def identify(keys: KeyChecks, authorization: str) -> Identity:
    if identity := await keys.identify(authorization):
        return identity
    cause = "The key is not valid" if authorization else "No key was given"
    raise HttpError(401, f"{cause}. Send `Authorization: Bearer KEY`.", {"WWW-Authenticate": "Bearer"})


def client_of(identity: Identity) -> Client:
    if identity.client is None:
        raise HttpError(403, "This key opens only /metrics.")
    return identity.client


async def _identity(request: Request, _: Annotated[object, BEARER]) -> Identity:
    return await identify(request.app.state.key_checks, request.headers.get("authorization", ""))


IdentityDep = Annotated[Identity, Depends(_identity)]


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
        raise HttpError(403, "Another client's data needs the operator's key.")
    return own


def require_operator(*, is_operator: bool) -> None:
    if not is_operator:
        raise HttpError(403, "This needs the operator's key.")


async def _scope(request: Request, identity: IdentityDep) -> str | None:
    return client_in_scope(request, client_of(identity).name, is_operator=identity.is_operator)


#: The one client whose data is meant. None, only for the operator, is all of them.
ClientScope = Annotated[str | None, Depends(_scope)]


async def _client_name(scope: ClientScope, identity: IdentityDep) -> str:
    return scope or client_of(identity).name


#: The client to act as, where it has to be one.
ClientName = Annotated[str, Depends(_client_name)]


async def _existing_client_name(client: ClientName, keys: KeysDep) -> str:
    await keys.require_client(client)
    return client


async def _operator(identity: IdentityDep) -> None:
    require_operator(is_operator=identity.is_operator)


#: For a call that adds data, which under a misspelt name would never take effect.
ExistingClientName = Annotated[str, Depends(_existing_client_name)]
OPERATOR_ONLY = Depends(_operator)
