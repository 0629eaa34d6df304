"""Searching for notifications, and one notification's page."""

from fastapi import APIRouter, Response

from gateway.console.formats import link
from gateway.console.render import frame, page, redirect
from gateway.console.timeline import timeline_of
from gateway.console.visit import OPERATOR_ONLY, Visit
from gateway.http.services import CancellerDep, DeadLettersDep, ReporterDep
from shared.features.dead_letters.store import DeadLetterFilter
from shared.features.notifications.report import Detail, NotificationQuery, Reporter
from shared.features.notifications.store import Search
from shared.lifecycle.states import UNFINISHED, Status
from shared.model.errors import ConflictError, InvalidInputError, NotFoundError
from shared.model.filters import ClientFilters, Text

router = APIRouter()


class One(ClientFilters):
    id: Text
    channel: Text | None = None


@router.get("/notifications")
async def search(visit: Visit, reporter: ReporterDep) -> Response:
    choices = {"statuses": list(Status), "clients": list(await visit.clients())}
    try:
        query = visit.filters(NotificationQuery)
        found = await reporter.page(visit.scope, query)
    except InvalidInputError as error:
        return page(visit.request, "search", 422, error=str(error), **choices)
    return page(visit.request, "search", found=found, filtered=bool(query.model_fields_set), **choices)


@router.get("/notification")
async def show(visit: Visit, reporter: ReporterDep) -> Response:
    detail = await _find(visit, reporter)
    unfinished = detail.status in UNFINISHED or bool(detail.next_step_at)
    return page(visit.request, "notification", it=detail, timeline=timeline_of(detail), unfinished=unfinished)


@router.get("/notification/html")
async def show_html(visit: Visit, reporter: ReporterDep) -> Response:
    detail = await _find(visit, reporter)
    override = (detail.wordings or {}).get(visit.filters(One).channel or "")
    return frame((override or detail).html or "")


@router.post("/notification/cancel")
async def cancel(visit: Visit, canceller: CancellerDep) -> Response:
    await canceller.cancel(visit.owner, visit.filters(One).id, sweep_timeout=0)
    return _back(visit, "Cancelled. Nothing more will be sent.")


@router.post("/notification/replay", dependencies=[OPERATOR_ONLY])
async def replay(visit: Visit, dead_letters: DeadLettersDep) -> Response:
    notification_id = visit.filters(One).id
    replayed = await dead_letters.replay(DeadLetterFilter([notification_id], visit.owner), sweep_timeout=0)
    if replayed.skipped:
        # That page says why, and offers to lift a suppression.
        return redirect(visit.request, link("/letters/replay", client=visit.owner, id=notification_id))
    if not replayed.count:
        raise ConflictError("It is no longer a dead letter.")
    return _back(visit, "Replayed. Contacts that it has already reached are skipped.")


async def _find(visit: Visit, reporter: Reporter) -> Detail:
    if detail := await reporter.find(Search(client=visit.owner, id=visit.filters(One).id)):
        return detail
    raise NotFoundError(f"The client {visit.owner} has no notification with this id.")


def _back(visit: Visit, notice: str) -> Response:
    return redirect(visit.request, link("/notification", visit.query), notice)
