"""Reading and cancelling notifications."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import Field

from gateway.http.auth import Client
from gateway.http.bodies import NO_BODY
from gateway.http.parameters import ONLY_CLIENT, AnyCase, ClientFilters, Cursor, Limit, Moment, Services, Text
from gateway.http.problems import NO_SUCH_CLIENT, documented
from gateway.sweeps import sweep_soon
from shared.channels.contacts import stored_forms
from shared.features.notifications.cancel import Stopped
from shared.features.notifications.report import Detail, Summary
from shared.features.notifications.store import Search
from shared.lifecycle.states import Status
from shared.model import exact_json
from shared.model.errors import NotFoundError
from shared.model.views import Page, View

router = APIRouter(
    prefix="/notifications", tags=["notifications"], responses=documented(_422="A bad parameter.")
)

NotificationId = Annotated[Text, Path(alias="id", examples=["notif-123"])]
_NOT_FOUND = "This client has no notification with that id."
_SWEEP_PATIENCE = 2.0


class CountFilters(ClientFilters):
    correlation_id: Text | None = None


class Campaign(ClientFilters):
    changes_data = True

    correlation_id: Text


class NotificationFilters(CountFilters):
    id: Text | None = None
    status: Annotated[Status, AnyCase] | None = None
    contact: Text | None = Field(
        default=None, description="An address, alone or as `email:user@example.com`."
    )
    since: Moment | None = Field(default=None, description="Accepted at or after this time.")
    until: Moment | None = Field(default=None, description="Accepted before this time.")
    cursor: Cursor | None = None
    limit: Limit = 50

    def search(self, client: str | None, runtime: Services) -> Search:
        return Search(
            client=client,
            id=self.id,
            status=self.status,
            address_hashes=list(stored_forms(self.contact, runtime.channels)) if self.contact else (),
            correlation_id=self.correlation_id,
            since=self.since,
            until=self.until,
            before_key=self.cursor,
            limit=self.limit,
        )


class Counts(View):
    total: int
    counts: dict[Status, int]


class Cancelled(View):
    id: str
    status: Literal[Status.CANCELLED] = Status.CANCELLED


@router.get("", summary="List notifications, newest first")
async def list_notifications(
    client: Client, runtime: Services, filters: Annotated[NotificationFilters, Query()]
) -> Page[Summary]:
    return await runtime.reporter.page(filters.search(client, runtime))


@router.delete(
    "",
    summary="Cancel every unfinished notification of a campaign",
    dependencies=[NO_BODY],
    responses=NO_SUCH_CLIENT,
)
async def cancel_campaign(
    client: Client, runtime: Services, campaign: Annotated[Campaign, Query()]
) -> Stopped:
    stopped = await runtime.canceller.cancel_campaign(client, campaign.correlation_id)
    if stopped == Stopped():
        await runtime.keys.require_client(client)
    return stopped


@router.get("/counts", summary="Count notifications by status")
async def count_notifications(
    client: Client, runtime: Services, filters: Annotated[CountFilters, Query()]
) -> Counts:
    """Without `correlationId`, the client's callbacks are counted too."""
    counts = await runtime.lookup.counts(client, filters.correlation_id)
    return Counts(total=sum(counts.values()), counts=counts)


@router.get(
    "/{id:path}",
    summary="Show a notification and every attempt",
    response_model=Detail,
    responses=documented(_404=_NOT_FOUND),
)
async def show_notification(client: Client, runtime: Services, notification_id: NotificationId) -> Response:
    if detail := await runtime.reporter.find(Search(client=client, id=notification_id)):
        # pydantic would round the numbers in `data`.
        return Response(exact_json.dumps(detail.model_dump()), media_type="application/json")
    raise NotFoundError("There is no notification with this id")


@router.delete(
    "/{id:path}",
    summary="Cancel a notification",
    dependencies=[ONLY_CLIENT],
    responses=documented(_404=_NOT_FOUND, _409="It is on its way, or was sent, suppressed or expired."),
)
async def cancel_notification(
    request: Request, client: Client, runtime: Services, notification_id: NotificationId
) -> Cancelled:
    """A 200 means that nothing more will be sent. A failed one is cancelled too, and its dead letter discarded."""
    if await runtime.canceller.cancel(client, notification_id):
        await sweep_soon(request.app, runtime, _SWEEP_PATIENCE)
    return Cancelled(id=notification_id)
