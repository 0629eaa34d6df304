"""Opt-outs."""

from fastapi import APIRouter, Response

from gateway.api.suppressions import EntryPage, NewEntry
from gateway.console.formats import link
from gateway.console.render import page, redirect
from gateway.console.visit import Form, Visit
from shared.model.errors import InvalidInputError
from shared.model.fields import build

router = APIRouter()


@router.get("/suppressions")
async def list_suppressions(visit: Visit) -> Response:
    return await _page(visit, {})


@router.post("/suppressions")
async def add(visit: Visit, form: Form) -> Response:
    await visit.runtime.keys.require_client(visit.owner)
    try:
        await build(NewEntry, form).add(visit.owner, visit.runtime)
    except InvalidInputError as error:
        return await _page(visit, form, str(error))
    return _back(visit, "The contact is suppressed.")


@router.post("/suppressions/lift")
async def lift(visit: Visit) -> Response:
    entry = visit.filters(EntryPage)
    if not entry.id:
        raise InvalidInputError.of("id", "is required")
    lifted = await visit.runtime.suppressions.lift(entry.wanted(visit.owner, visit.runtime))
    return _back(visit, "Lifted." if lifted else "It had already been lifted.")


async def _page(visit: Visit, form: dict[str, str], error: str | None = None) -> Response:
    filters = visit.filters(EntryPage)
    wanted = filters.wanted(visit.owner, visit.runtime)._replace(client=visit.scope)
    return page(
        visit.request,
        "suppressions",
        422 if error else 200,
        found=await visit.runtime.suppressions.page(wanted, filters.cursor, filters.limit),
        clients=list(await visit.clients()),
        owner=visit.owner,
        channels=list(visit.runtime.channels),
        form=form,
        error=error,
    )


def _back(visit: Visit, notice: str) -> Response:
    return redirect(visit.request, link("/suppressions", client=visit.scope), notice)
