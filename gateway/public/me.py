"""What the routes that a recipient's token opens, from any origin, have in common."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from gateway.http.limits import Reservation
from gateway.http.problems import COMMON_PROBLEMS, HttpError, documented
from gateway.http.services import TokensDep
from shared.features.preferences.switches import Person
from shared.features.preferences.tokens import Grant, Tokens
from shared.model.intake import decode_without_repeats

ROOT = "/me"

_BEARER = HTTPBearer(scheme_name="Token", auto_error=False, description="From `POST /recipients/{id}/token`")


def for_any_origin(app: ASGIApp) -> ASGIApp:
    """Safe, as no cookie counts here. It wraps the whole app, so that a script can read an error too."""
    return CORSMiddleware(
        app,
        allow_origins=["*"],
        allow_methods=["GET", "PATCH"],
        allow_headers=["*"],
        expose_headers=["Retry-After"],
    )


def read_grant(tokens: Tokens, token: str) -> Grant:
    """Needs no query, so a made-up token costs none. Only `holder` tells whether it still holds."""
    if grant := tokens.read(token.strip()):
        return grant
    raise _refused("The token is not valid, or has expired" if token else "No token was given")


BearerDep = Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]


async def _grant(
    request: Request, tokens: TokensDep, bearer: BearerDep, response: Response
) -> AsyncIterator[Grant]:
    """Neither one person nor one client's people can take all the room for these calls."""
    response.headers["Cache-Control"] = "no-store"
    grant = read_grant(tokens, bearer.credentials if bearer else "")
    with Reservation(request.app.state.token_load, grant.client) as request.state.reservation:
        async with request.app.state.turns.taking(grant.key):
            yield grant


GrantDep = Annotated[Grant, Depends(_grant)]


async def read_json(request: Request, limit: int) -> Any:
    """For a route that has `GrantDep`."""
    length = int(request.headers.get("content-length", 0))
    return decode_without_repeats(await request.state.reservation.read_body(request.receive, length, limit))


def me_router() -> APIRouter:
    responses = {code: COMMON_PROBLEMS[code] for code in (400, 503)} | documented(
        {401: "No valid token.", 429: "This person has too many requests in progress."}
    )
    return APIRouter(prefix=ROOT, tags=["me"], responses=responses)


async def holder(tokens: Tokens, grant: Grant) -> Person:
    if recipient := await tokens.holder(grant):
        return Person.of(grant.client, recipient)
    raise _refused("The token is no longer valid")


def _refused(cause: str) -> HttpError:
    advice = "Send `Authorization: Bearer TOKEN`, with one from POST /recipients/{id}/token."
    return HttpError(401, f"{cause}. {advice}", {"WWW-Authenticate": "Bearer"})
