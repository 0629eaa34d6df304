"""Broadcasts."""

from typing import Annotated, Any

from fastapi import Path, Query, Request

from gateway.http.auth import ClientName, IdentityDep, client_of
from gateway.http.bodies import NO_BODY, api_router, example, json_like
from gateway.http.parameters import NO_QUERY, ONLY_CLIENT
from gateway.http.problems import TOO_LARGE, documented
from gateway.http.services import BroadcastsDep
from shared.features.broadcasts.model import BroadcastView, DryRun
from shared.features.notifications.rows import Submitter
from shared.model import request
from shared.model.filters import ClientFilters, Cursor, Limit, Text
from shared.model.views import Page
from shared.telemetry.traces import read_traceparent

router = api_router("broadcasts", "/broadcasts")

BroadcastId = Annotated[Text, Path(alias="id", examples=["comment-981"])]
_MISSING = documented({404: "This client has no broadcast with that id."})
_CANCELLED = documented({409: "It has been cancelled."})
_EXAMPLE = {"id": "comment-981", "topics": ["ticket:1042"], "except": ["user-42"], "message": "A new comment"}


class BroadcastQuery(ClientFilters):
    cursor: Cursor | None = None
    limit: Limit = 20


@router.post(
    "",
    summary="Send to topics and recipients",
    status_code=202,
    dependencies=[NO_QUERY],
    responses=TOO_LARGE
    | documented({409: "The id exists with other content.", 429: "The client is over its rate."}),
)
async def send_broadcast(
    identity: IdentityDep,
    broadcasts: BroadcastsDep,
    body: Annotated[Any, json_like(request.Broadcast), example(_EXAMPLE)],
    http: Request,
) -> BroadcastView:
    """Each person gets it once. The same id with the same content sends nothing more."""
    submitter = Submitter(client_of(identity), read_traceparent(http.headers.get("traceparent")))
    return await broadcasts.accept(body, submitter, http.headers.get("idempotency-key"))


@router.post(
    "/dry-run",
    summary="Check a broadcast and count its people, without sending it",
    dependencies=[NO_QUERY],
    responses=TOO_LARGE | documented({409: "The id exists with other content."}),
)
async def check_broadcast(
    identity: IdentityDep,
    broadcasts: BroadcastsDep,
    body: Annotated[Any, json_like(request.Broadcast), example(_EXAMPLE)],
) -> DryRun:
    return await broadcasts.dry_run(body, client_of(identity).name)


@router.get("", summary="List broadcasts, newest first")
async def list_broadcasts(
    client: ClientName, broadcasts: BroadcastsDep, query: Annotated[BroadcastQuery, Query()]
) -> Page[BroadcastView]:
    return await broadcasts.page(client, query.cursor, query.limit)


@router.post(
    "/{id:path}/pause",
    summary="Pause a broadcast",
    dependencies=[ONLY_CLIENT, NO_BODY],
    responses=_MISSING | _CANCELLED,
)
async def pause_broadcast(
    client: ClientName, broadcasts: BroadcastsDep, broadcast_id: BroadcastId
) -> BroadcastView:
    return await broadcasts.pause(client, broadcast_id)


@router.post(
    "/{id:path}/resume",
    summary="Resume a broadcast",
    dependencies=[ONLY_CLIENT, NO_BODY],
    responses=_MISSING | _CANCELLED,
)
async def resume_broadcast(
    client: ClientName, broadcasts: BroadcastsDep, broadcast_id: BroadcastId
) -> BroadcastView:
    return await broadcasts.resume(client, broadcast_id)


@router.get("/{id:path}", summary="Show a broadcast's state and counts", responses=_MISSING)
async def show_broadcast(
    client: ClientName, broadcasts: BroadcastsDep, broadcast_id: BroadcastId
) -> BroadcastView:
    return await broadcasts.get(client, broadcast_id)


@router.delete(
    "/{id:path}",
    summary="Cancel a broadcast",
    dependencies=[ONLY_CLIENT, NO_BODY],
    responses=_MISSING | documented({409: "It has finished."}),
)
async def cancel_broadcast(
    client: ClientName, broadcasts: BroadcastsDep, broadcast_id: BroadcastId
) -> BroadcastView:
    """What is being sent at that moment may still arrive."""
    return await broadcasts.cancel(client, broadcast_id)
