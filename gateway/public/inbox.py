"""The inbox of a token's recipient."""

from functools import partial
from typing import Annotated, Any

from fastapi import Header, Path, Query, Request, Response
from pydantic import BaseModel

from gateway.http.parameters import NO_QUERY, NO_REPEATS
from gateway.http.problems import RETRY_SOON, TOO_LARGE, HttpError, documented
from gateway.http.services import InboxesDep, StreamsDep, TokensDep
from gateway.public.event_stream import MEDIA_TYPE, EventResponse, connection_of
from gateway.public.me import BearerDep, GrantDep, holder, me_router, read_grant, read_json
from shared.features.inbox.limits import NoRoomError, TooManyStreamsError
from shared.features.inbox.model import (
    NEWEST,
    NUMBER_PATTERN,
    InboxChange,
    InboxPage,
    InboxQuery,
    ItemAndCount,
    ItemChange,
    ItemsChanged,
)
from shared.model.fields import build
from shared.model.filters import Text

_MAX_BODY_BYTES = 4096
_INVALID = documented({422: "A parameter or the body is invalid."})
_CHANGE_PROBLEMS = TOO_LARGE | _INVALID | documented({404: "This inbox has no item with that id."})

router = me_router()


def _body(model: type[BaseModel]) -> dict[str, Any]:
    content = {"schema": model.model_json_schema(), "examples": {"example": {"value": {"read": True}}}}
    return {"requestBody": {"required": True, "content": {"application/json": content}}}


@router.get(
    "/inbox",
    summary="List inbox items, newest first",
    dependencies=[NO_REPEATS],
    responses=_INVALID,
)
async def list_inbox(
    grant: GrantDep, tokens: TokensDep, inboxes: InboxesDep, query: Annotated[InboxQuery, Query()]
) -> InboxPage:
    """A page of long messages has fewer items than `limit`."""
    await holder(tokens, grant)
    return await inboxes.page(grant.key, query)


@router.patch(
    "/inbox",
    summary="Mark all items, or all up to one, as read or archived",
    dependencies=[NO_QUERY],
    responses=_CHANGE_PROBLEMS,
    openapi_extra=_body(InboxChange),
)
async def change_inbox(
    grant: GrantDep, tokens: TokensDep, inboxes: InboxesDep, request: Request
) -> ItemsChanged:
    """If it is cut short, repeat it."""
    body = await read_json(request, _MAX_BODY_BYTES)
    await holder(tokens, grant)
    return await inboxes.change_all(grant.client, grant.key, build(InboxChange, body))


@router.patch(
    "/inbox/{id:path}",
    summary="Mark one item as read or archived",
    dependencies=[NO_QUERY],
    responses=_CHANGE_PROBLEMS,
    openapi_extra=_body(ItemChange),
)
async def change_inbox_item(
    grant: GrantDep,
    tokens: TokensDep,
    inboxes: InboxesDep,
    item_id: Annotated[Text, Path(alias="id", examples=["notif-123"])],
    request: Request,
) -> ItemAndCount:
    """Either counts as seen, which ends an escalation."""
    body = await read_json(request, _MAX_BODY_BYTES)
    await holder(tokens, grant)
    change = build(ItemChange, body)
    return await inboxes.change_one(grant.client, grant.key, item_id, change)


@router.get(
    "/inbox/stream",
    summary="Follow the inbox as server-sent events",
    response_class=Response,
    responses={
        200: {
            "description": "Events, until the token ends.",
            "content": {MEDIA_TYPE: {"schema": {"type": "string"}}},
        },
        **_INVALID,
        **documented({429: "This person has too many streams open."}),
    },
)
async def stream_inbox(
    request: Request,
    bearer: BearerDep,
    tokens: TokensDep,
    streams: StreamsDep,
    token: Annotated[str, Query(description="For `EventSource`, which cannot send a header.")] = "",
    in_header: Annotated[str, Header(alias="Last-Event-ID", pattern=NUMBER_PATTERN)] = "",
    in_query: Annotated[str, Query(alias="lastEventId", pattern=NUMBER_PATTERN)] = "",
) -> Response:
    """A new item is an unnamed event, whose data is the item with `unread`.

    The event `unread` comes first, and after any other change. `expired` comes last, when the token has ended.
    """
    grant, connection = read_grant(tokens, bearer.credentials if bearer else token), connection_of(request)
    try:
        stream = streams.admit(grant, connection)
    except TooManyStreamsError as error:
        raise HttpError(429, f"{error}.", RETRY_SOON) from None
    except NoRoomError as error:
        raise HttpError(503, f"{error}. Try again shortly.", RETRY_SOON) from None
    connection.cleanup.callback(streams.remove, stream)
    await holder(tokens, grant)
    # A browser that reconnects by itself sends the header, with the URL that it began with.
    await streams.seek(stream, int(in_header or in_query or NEWEST))
    return EventResponse(partial(streams.start, stream))
