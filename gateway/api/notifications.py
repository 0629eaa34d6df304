"""Reading and cancelling notifications."""

from typing import Annotated

from fastapi import Path, Query, Response
from pydantic import Field

from gateway.api.submit_docs import SUBMIT_RESPONSES, IdempotencyKey, SubmitBody
from gateway.http.auth import BEARER, ClientName
from gateway.http.bodies import NO_BODY, api_router, exact
from gateway.http.parameters import ONLY_CLIENT
from gateway.http.problems import NO_SUCH_CLIENT, documented
from gateway.http.services import CancellerDep, KeysDep, ReporterDep, SeenDep
from shared.features.notifications.cancel import Stopped
from shared.features.notifications.report import Detail, NotificationQuery, Summary
from shared.features.notifications.store import Search, no_such_notification
from shared.lifecycle.states import Status
from shared.model.filters import ClientFilters, Text
from shared.model.views import Page, View

router = api_router("notifications", "/notifications")

NotificationId = Annotated[Text, Path(alias="id", examples=["notif-123"])]
_NOT_FOUND = documented({404: "This client has no notification with that id."})


class CountQuery(ClientFilters):
    correlation_id: Text | None = None


class Campaign(ClientFilters):
    changes_data = True

    correlation_id: Text


class Counts(View):
    total: int
    counts: dict[Status, int]


class Cancelled(View):
    id: str
    status: Status = Field(
        description="`cancelled`, or `sent` if some of it had gone and the rest was stopped."
    )


@router.get("", summary="List notifications, newest first")
async def list_notifications(
    client: ClientName, reporter: ReporterDep, query: Annotated[NotificationQuery, Query()]
) -> Page[Summary]:
    return await reporter.page(client, query)


# Only described here: `Submit` answers before a request reaches FastAPI.
@router.post("", summary="Send one or an array", dependencies=[BEARER], responses=SUBMIT_RESPONSES)
async def send_notification(body: SubmitBody, key: IdempotencyKey = None) -> None:
    """The same id with the same content sends nothing more, and answers with its status."""


@router.delete(
    "",
    summary="Cancel every unfinished notification of a campaign",
    dependencies=[NO_BODY],
    responses=NO_SUCH_CLIENT,
)
async def cancel_campaign(
    client: ClientName, canceller: CancellerDep, keys: KeysDep, campaign: Annotated[Campaign, Query()]
) -> Stopped:
    stopped = await canceller.cancel_campaign(client, campaign.correlation_id)
    if stopped == Stopped():
        await keys.require_client(client)
    return stopped


@router.get("/counts", summary="Count notifications by status")
async def count_notifications(
    client: ClientName, reporter: ReporterDep, query: Annotated[CountQuery, Query()]
) -> Counts:
    """Without `correlationId`, the client's callbacks are counted too."""
    counts = await reporter.lookup.counts(client, query.correlation_id)
    return Counts(total=sum(counts.values()), counts=counts)


@router.get(
    "/{id:path}", summary="Show a notification and every attempt", response_model=Detail, responses=_NOT_FOUND
)
async def show_notification(
    client: ClientName, reporter: ReporterDep, notification_id: NotificationId
) -> Response:
    if detail := await reporter.find(Search(client=client, id=notification_id)):
        return exact(detail)
    raise no_such_notification()


@router.delete(
    "/{id:path}",
    summary="Cancel a notification",
    dependencies=[ONLY_CLIENT],
    responses=_NOT_FOUND
    | documented({409: "It is on its way or in a digest, or was sent, suppressed or expired."}),
)
async def cancel_notification(
    client: ClientName, canceller: CancellerDep, notification_id: NotificationId
) -> Cancelled:
    """A 200 means that nothing more will be sent. A failed one is cancelled too, and its dead letter discarded."""
    return Cancelled(id=notification_id, status=await canceller.cancel(client, notification_id))


@router.post(
    "/{id:path}/seen",
    summary="Record that the person has seen a notification",
    status_code=204,
    dependencies=[ONLY_CLIENT, NO_BODY],
    responses=_NOT_FOUND,
)
async def mark_seen(client: ClientName, seen: SeenDep, notification_id: NotificationId) -> None:
    """Once this has been answered, no later step of `send_until_seen` starts. Safe to repeat."""
    await seen.mark_by_id(client, notification_id)
