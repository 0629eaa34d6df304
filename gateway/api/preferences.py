"""A recipient's preferences, and a token for their own app."""

from typing import Annotated, Any

from fastapi import Response

from gateway.api.recipients import NO_RECIPIENT, RecipientId
from gateway.http.auth import ClientName
from gateway.http.bodies import NO_BODY, api_router, example, json_like
from gateway.http.parameters import ONLY_CLIENT
from gateway.http.problems import TOO_LARGE, documented
from gateway.http.services import PreferencesDep, RecipientsDep, TokensDep
from shared.features.preferences.changes import EXAMPLE, Choices
from shared.features.preferences.tokens import TokenView
from shared.model.recipient import Preferences

router = api_router("preferences", "/recipients")

_NO_TOKEN = documented({409: "TIDINGS_SECRET_KEY is not set, or the client has no valid key."})


@router.get("/{id:path}/preferences", summary="Show a recipient's preferences", responses=NO_RECIPIENT)
async def show_preferences(
    client: ClientName, preferences: PreferencesDep, recipient_id: RecipientId
) -> Preferences:
    """By category, then by channel. An opt-out of their address shows as `false`."""
    return (await preferences.switches(await preferences.person(client, recipient_id))).settings()


@router.patch(
    "/{id:path}/preferences",
    summary="Change a recipient's preferences",
    dependencies=[ONLY_CLIENT],
    responses=NO_RECIPIENT | TOO_LARGE,
)
async def change_preferences(
    client: ClientName,
    preferences: PreferencesDep,
    recipient_id: RecipientId,
    body: Annotated[Any, json_like(Choices), example(EXAMPLE)],
) -> Preferences:
    """`*` is every category, and null unsets. `true` also lifts that category's opt-out of their addresses."""
    return (await preferences.patch(await preferences.person(client, recipient_id), body)).settings()


@router.post(
    "/{id:path}/token",
    summary="Make a token for a recipient's browser or app",
    dependencies=[ONLY_CLIENT, NO_BODY],
    responses=NO_RECIPIENT | TOO_LARGE | _NO_TOKEN,
)
async def make_token(
    client: ClientName,
    recipients: RecipientsDep,
    tokens: TokensDep,
    recipient_id: RecipientId,
    response: Response,
) -> TokenView:
    """It lasts an hour, and opens only `/me`."""
    response.headers["Cache-Control"] = "no-store"
    return await tokens.issue(client, await recipients.get(client, recipient_id))
