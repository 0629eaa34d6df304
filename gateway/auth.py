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


def named_client(request: Request) -> str:
    named = (value for name, value in request.query_params.items() if name.strip().lower() == "client")
    return read_name(next(named, ""), "client")


async def _client(request: Request, identity: Caller) -> str:
    """The caller's own client, or the one that the operator names in `?client=`."""
    own, named = client_of(identity).name, named_client(request)
    if named not in ("", own) and not identity.is_operator:
        raise RefusedError(403, "Another client's data needs the operator's key.")
    return named or own


async def _operator(identity: Caller) -> None:
    if not identity.is_operator:
        raise RefusedError(403, "This needs the operator's key.")


Client = Annotated[str, Depends(_client)]
OPERATOR_ONLY = Depends(_operator)
