"""Releasing retries, erasing a person, and exporting the audit trail."""

from typing import Annotated

from fastapi import Query
from fastapi.responses import StreamingResponse
from pydantic import Field

from gateway.http.auth import OPERATOR_ONLY, ClientScope
from gateway.http.bodies import JSON, NO_BODY, api_router, example
from gateway.http.parameters import ONLY_CLIENT
from gateway.http.problems import NO_SUCH_CLIENT, TOO_LARGE, documented
from gateway.http.services import ChannelsDep, DatabaseDep, EraserDep, OutboxDep, ReporterDep
from shared.channels.contacts import channel_named
from shared.features.notifications.store import Search
from shared.features.privacy.erase import Erased
from shared.features.privacy.export import Format, export
from shared.model.filters import AnyCase, ClientFilters, Filters, Moment, Name, Text
from shared.model.views import View

router = api_router("operations")

_MEDIA_TYPES = {Format.JSONL: "application/x-ndjson", Format.CSV: "text/csv"}


class RetryQuery(Filters):
    changes_data = True

    channel: Name | None = Field(default=None, description="Only those whose last try failed on it.")


class Released(View):
    released: int


class Person(Filters):
    contact: Text = Field(description="As in `email:user@example.com`.")


class AuditQuery(ClientFilters):
    format: Annotated[Format, AnyCase] = Format.JSONL
    correlation_id: Text | None = None
    since: Moment | None = Field(default=None, description="Of notifications accepted at or after this time.")
    until: Moment | None = None


@router.post(
    "/retry-now", summary="Retry at once whatever waits for a retry", dependencies=[OPERATOR_ONLY, NO_BODY]
)
async def retry_now(
    outbox: OutboxDep, channels: ChannelsDep, query: Annotated[RetryQuery, Query()]
) -> Released:
    channel = query.channel and channel_named(query.channel, channels, "channel").name
    return Released(released=await outbox.retry_now(channel))


@router.post(
    "/erase",
    summary="Cancel and scrub everything for one person",
    dependencies=[ONLY_CLIENT],
    responses=TOO_LARGE | NO_SUCH_CLIENT | documented({409: "A send to them has not ended yet; try again."}),
)
async def erase_contact(
    client: ClientScope,
    eraser: EraserDep,
    body: Annotated[Person, JSON, example({"contact": "email:former-customer@example.com"})],
) -> Erased:
    """The operator's key erases them for every client, unless `?client=` names one."""
    return await eraser.erase(body.contact, client)


@router.get(
    "/audit",
    summary="Export the audit trail",
    response_class=StreamingResponse,
    responses={200: {"content": {media_type: {} for media_type in _MEDIA_TYPES.values()}}},
)
async def export_audit(
    client: ClientScope, database: DatabaseDep, reporter: ReporterDep, query: Annotated[AuditQuery, Query()]
) -> StreamingResponse:
    """The operator's key exports every client's, unless `client` names one."""
    await database.check_schema()
    search = Search(client, correlation_id=query.correlation_id, since=query.since, until=query.until)
    return StreamingResponse(
        export(reporter, search, query.format),
        media_type=_MEDIA_TYPES[query.format],
        headers={"Content-Disposition": f'attachment; filename="tidings-audit.{query.format}"'},
    )
