"""Releasing retries, erasing a person, and exporting the audit trail."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import Field

from gateway.http.auth import OPERATOR_ONLY, Caller, Client, client_in_scope
from gateway.http.bodies import NO_BODY, JsonBody, body_schema
from gateway.http.parameters import ONLY_CLIENT, AnyCase, ClientFilters, Filters, Moment, Name, Services, Text
from gateway.http.problems import BODY_PROBLEMS, documented
from gateway.sweeps import sweep_soon
from shared.channels.contacts import channel_named
from shared.features.notifications.store import Search
from shared.features.privacy.erase import Erased
from shared.features.privacy.export import Format, export
from shared.model.fields import build
from shared.model.views import View

router = APIRouter(tags=["operations"], responses=documented(_422="A bad parameter."))

_MEDIA_TYPES = {Format.JSONL: "application/x-ndjson", Format.CSV: "text/csv"}


class RetryFilters(Filters):
    changes_data = True

    channel: Name | None = Field(default=None, description="Only those whose last try failed on it.")


class Released(View):
    released: int


class Person(Filters):
    contact: Text = Field(description="As in `email:user@example.com`.")


class AuditFilters(ClientFilters):
    format: Annotated[Format, AnyCase] = Format.JSONL
    correlation_id: Text | None = None
    since: Moment | None = Field(default=None, description="Of notifications accepted at or after this time.")
    until: Moment | None = None


@router.post(
    "/retry-now", summary="Retry at once whatever waits for a retry", dependencies=[OPERATOR_ONLY, NO_BODY]
)
async def retry_now(runtime: Services, filters: Annotated[RetryFilters, Query()]) -> Released:
    channel = filters.channel and channel_named(filters.channel, runtime.channels, "channel").name
    return Released(released=await runtime.outbox.retry_now(channel))


@router.post(
    "/erase",
    summary="Cancel and scrub everything for one person",
    openapi_extra=body_schema(Person, {"contact": "email:former-customer@example.com"}),
    dependencies=[ONLY_CLIENT],
    responses=BODY_PROBLEMS
    | documented(_404="There is no such client.", _409="A send to them has not ended yet; try again."),
)
async def erase(
    request: Request, caller: Caller, client: Client, runtime: Services, body: JsonBody
) -> Erased:
    """The operator's key erases them for every client, unless `?client=` names one."""
    erased = await runtime.eraser.erase(build(Person, body).contact, _scope(request, caller, client))
    if erased.dead_letters:
        await sweep_soon(request.app, runtime)
    return erased


@router.get(
    "/audit",
    summary="Export the audit trail",
    response_class=StreamingResponse,
    responses={200: {"content": {media_type: {} for media_type in _MEDIA_TYPES.values()}}},
)
async def export_audit(
    request: Request,
    caller: Caller,
    client: Client,
    runtime: Services,
    filters: Annotated[AuditFilters, Query()],
) -> StreamingResponse:
    """The operator's key exports every client's, unless `client` names one."""
    await runtime.database.check_schema()
    search = Search(
        client=_scope(request, caller, client),
        correlation_id=filters.correlation_id,
        since=filters.since,
        until=filters.until,
    )
    return StreamingResponse(
        export(runtime.reporter, runtime.lookup, search, filters.format),
        media_type=_MEDIA_TYPES[filters.format],
        headers={"Content-Disposition": f'attachment; filename="tidings-audit.{filters.format}"'},
    )


def _scope(request: Request, caller: Caller, client: str) -> str | None:
    return client_in_scope(request, client, is_operator=caller.is_operator)
