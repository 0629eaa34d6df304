"""The preferences of a token's recipient."""

from fastapi import Request

from gateway.http.problems import TOO_LARGE, documented
from gateway.http.services import PreferencesDep, TokensDep
from gateway.public.me import GrantDep, holder, me_router, read_json
from shared.features.preferences.changes import EXAMPLE
from shared.features.preferences.views import OwnPreferences, own_change_schema, own_view
from shared.model.recipient import MAX_RECIPIENT_BYTES

_BODY = {"schema": own_change_schema(), "examples": {"example": {"value": EXAMPLE}}}

router = me_router()


@router.get("/preferences", summary="Show the token's recipient's preferences")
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
    grant: GrantDep, tokens: TokensDep, preferences: PreferencesDep, request: Request
) -> OwnPreferences:
    """The body is that of `PATCH /recipients/{id}/preferences`, and may also have `timeZone` and `quietHours`."""
    body = await read_json(request, MAX_RECIPIENT_BYTES)
    return own_view(await preferences.patch_own(await holder(tokens, grant), body))
