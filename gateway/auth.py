"""Bearer authentication."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from gateway.problems import RefusedError
from shared.actions.access import Identity, Keys
from shared.model.client import Client as ClientRecord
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


def client_in_scope(request: Request, own: str, *, is_operator: bool) -> str | None:
    """The caller's own client. For the operator, the one in `?client=`, if any."""
    given = (value for name, value in request.query_params.items() if name.strip().lower() == "client")
    named = read_name(next(given, ""), "client")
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


async def _operator(identity: Caller) -> None:
    require_operator(is_operator=identity.is_operator)


Client = Annotated[str, Depends(_client)]
OPERATOR_ONLY = Depends(_operator)
