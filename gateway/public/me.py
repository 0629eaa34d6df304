"""What a recipient's token opens, from any origin."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from gateway.http.bodies import KEYLESS_LOAD, ReadBody
from gateway.http.problems import COMMON_PROBLEMS, TOO_LARGE, HttpError, documented
from gateway.http.services import PreferencesDep, TokensDep
from shared.features.preferences.changes import EXAMPLE
from shared.features.preferences.switches import Person
from shared.features.preferences.tokens import Grant, Tokens
from shared.features.preferences.views import OwnPreferences, own_change_schema, own_view
from shared.model.intake import decode_without_repeats
from shared.model.recipient import MAX_RECIPIENT_BYTES

ROOT = "/me"

_BEARER = HTTPBearer(scheme_name="Token", auto_error=False, description="From `POST /recipients/{id}/token`")
_BODY = {"schema": own_change_schema(), "examples": {"example": {"value": EXAMPLE}}}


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


async def _grant(tokens: TokensDep, bearer: BearerDep, response: Response) -> Grant:
    response.headers["Cache-Control"] = "no-store"
    return read_grant(tokens, bearer.credentials if bearer else "")


GrantDep = Annotated[Grant, Depends(_grant)]


def me_router() -> APIRouter:
    responses = {code: COMMON_PROBLEMS[code] for code in (400, 503)} | documented({401: "No valid token."})
    return APIRouter(prefix=ROOT, tags=["me"], responses=responses)


router = me_router()


@router.get("/preferences", summary="Show the token's recipient's preferences", dependencies=[KEYLESS_LOAD])
async def show_own_preferences(
    grant: GrantDep, tokens: TokensDep, preferences: PreferencesDep
) -> OwnPreferences:
    return own_view(await preferences.switches(await holder(tokens, grant)))


@router.patch(
    "/preferences",
    summary="Change the token's recipient's preferences",
    responses=TOO_LARGE
    | documented({404: "The recipient has just been deleted.", 422: "The body is invalid."}),
    openapi_extra={"requestBody": {"required": True, "content": {"application/json": _BODY}}},
)
async def change_own_preferences(
    grant: GrantDep, tokens: TokensDep, preferences: PreferencesDep, read: ReadBody
) -> OwnPreferences:
    """The body is that of `PATCH /recipients/{id}/preferences`, and may also have `timeZone` and `quietHours`."""
    body = await read(MAX_RECIPIENT_BYTES)
    return own_view(await preferences.patch_own(await holder(tokens, grant), decode_without_repeats(body)))


async def holder(tokens: Tokens, grant: Grant) -> Person:
    if recipient := await tokens.holder(grant):
        return Person.of(grant.client, recipient)
    raise _refused("The token is no longer valid")


def _refused(cause: str) -> HttpError:
    advice = "Send `Authorization: Bearer TOKEN`, with one from POST /recipients/{id}/token."
    return HttpError(401, f"{cause}. {advice}", {"WWW-Authenticate": "Bearer"})
