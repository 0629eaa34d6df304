"""Searching for notifications, and one notification's page."""

from fastapi import APIRouter, Response

from gateway.api.dead_letters import new_replay
from gateway.api.notifications import NotificationFilters
from gateway.console.formats import link
from gateway.console.render import frame, page, redirect
from gateway.console.timeline import timeline_of
from gateway.console.visit import OPERATOR_ONLY, FieldMoment, Visit
from gateway.http.parameters import ClientFilters, Text
from gateway.sweeps import sweep_soon
from shared.features.dead_letters.store import DeadLetterFilter
from shared.features.notifications.report import Detail
from shared.features.notifications.store import Search
from shared.lifecycle.states import UNFINISHED, Status
from shared.model.errors import ConflictError, InvalidInputError, NotFoundError

router = APIRouter()


class Wanted(NotificationFilters):
    since: FieldMoment | None = None
    until: FieldMoment | None = None


class One(ClientFilters):
    id: Text
    channel: Text | None = None


@router.get("/notifications")
async def search(visit: Visit) -> Response:
    choices = {"statuses": list(Status), "clients": list(await visit.clients())}
    try:
        wanted = visit.filters(Wanted)
    except InvalidInputError as error:
        return page(visit.request, "search", 422, error=str(error), **choices)
    found = await visit.runtime.reporter.page(wanted.search(visit.scope, visit.runtime))
    return page(visit.request, "search", found=found, filtered=bool(wanted.model_fields_set), **choices)


@router.get("/notification")
async def show(visit: Visit) -> Response:
    detail = await _find(visit)
    unfinished = detail.status in UNFINISHED
    return page(visit.request, "notification", it=detail, timeline=timeline_of(detail), unfinished=unfinished)


@router.get("/notification/html")
async def show_html(visit: Visit) -> Response:
    detail = await _find(visit)
    override = (detail.wordings or {}).get(visit.filters(One).channel or "")
    return frame((override or detail).html or "")


@router.post("/notification/cancel")
async def cancel(visit: Visit) -> Response:
    if await visit.runtime.canceller.cancel(visit.owner, visit.filters(One).id):
        await sweep_soon(visit.request.app, visit.runtime, patience=0)
    return _back(visit, "Cancelled. Nothing more will be sent.")


@router.post("/notification/replay", dependencies=[OPERATOR_ONLY])
async def replay(visit: Visit) -> Response:
    notification_id = visit.filters(One).id
    replayed = await new_replay(visit.runtime).run(DeadLetterFilter([notification_id], visit.owner))
    if replayed.skipped:
        # That page says why, and offers to lift a suppression.
        return redirect(visit.request, link("/letters/replay", client=visit.owner, id=notification_id))
    if not replayed.count:
        raise ConflictError("It is no longer a dead letter.")
    await sweep_soon(visit.request.app, visit.runtime, patience=0)
    return _back(visit, "Replayed. Contacts that it has already reached are skipped.")


async def _find(visit: Visit) -> Detail:
    if detail := await visit.runtime.reporter.find(Search(client=visit.owner, id=visit.filters(One).id)):
        return detail
    raise NotFoundError(f"The client {visit.owner} has no notification with this id.")


def _back(visit: Visit, notice: str) -> Response:
    return redirect(visit.request, link("/notification", dict(visit.request.query_params)), notice)
