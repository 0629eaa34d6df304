"""Reading notifications."""

from typing import Annotated

from fastapi import APIRouter, Path, Query
from pydantic import Field

from gateway.api.queries import AnyCase, Cursor, Filters, Moment, Services, Text
from gateway.auth import Client
from gateway.problems import RefusedError, documented
from shared.actions.report import Detail, Page
from shared.actions.validate import spellings_of
from shared.model.status import Status
from shared.store.lookup import Search

router = APIRouter(
    prefix="/notifications", tags=["notifications"], responses=documented(_422="A bad parameter.")
)

NotificationId = Annotated[Text, Path(alias="id", examples=["notif-123"])]


class NotificationFilters(Filters):
    status: Annotated[Status, AnyCase] | None = None
    contact: Text | None = Field(
        default=None, description="An address, alone or as `email:user@example.com`."
    )
    correlation_id: Text | None = None
    since: Moment | None = Field(default=None, description="Accepted at or after this time.")
    until: Moment | None = Field(default=None, description="Accepted before this time.")
    cursor: Cursor | None = None
    limit: int = Field(default=50, ge=1, le=200)


@router.get("", summary="List notifications, newest first", operation_id="list")
async def list_notifications(
    client: Client, runtime: Services, filters: Annotated[NotificationFilters, Query()]
) -> Page:
    return await runtime.reporter.page(
        Search(
            client=client,
            status=filters.status,
            addresses=spellings_of(filters.contact, runtime.channels) if filters.contact else (),
            correlation_id=filters.correlation_id,
            since=filters.since,
            until=filters.until,
            before_key=filters.cursor,
            limit=filters.limit,
        )
    )


@router.get(
    "/{id:path}",
    summary="Show a notification's status and every attempt",
    operation_id="show",
    responses=documented(_404="This client has no notification with that id."),
)
async def show_notification(client: Client, runtime: Services, notification_id: NotificationId) -> Detail:
    if detail := await runtime.reporter.detail(client, notification_id):
        return detail
    raise RefusedError(404, "There is no notification with this id.")
