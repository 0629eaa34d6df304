"""Opt-outs."""

import asyncio
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, Response

from gateway.api.suppression_input import Entries, EntryPage, NewEntry
from gateway.console.formats import counted, link
from gateway.console.render import page, redirect
from gateway.console.visit import FieldMoment, Form, Visit
from gateway.http.parameters import NO_REPEATS, Filters
from shared.features.suppressions.service import SuppressionView
from shared.features.suppressions.store import SuppressionFilter
from shared.model.errors import InvalidInputError
from shared.model.fields import build, printable
from shared.model.suppression import SuppressionReason

router = APIRouter(dependencies=[NO_REPEATS])


class _Listed(EntryPage):
    since: FieldMoment | None = None
    until: FieldMoment | None = None


class _Selection(Entries):
    changes_data = True

    since: FieldMoment | None = None
    until: FieldMoment | None = None


class _Agreed(Filters):
    count: int = 0


@router.get("/suppressions")
async def list_suppressions(visit: Visit) -> Response:
    return await _page(visit, {})


@router.post("/suppressions")
async def add(visit: Visit, form: Form) -> Response:
    """With no client chosen, the operator adds an entry for each."""
    await visit.runtime.keys.require_client(visit.owner)
    clients = [visit.scope] if visit.scope else list(await visit.clients())
    try:
        entry = build(NewEntry, form)
        added = await asyncio.gather(*(entry.add(client, visit.runtime) for client in clients))
    except InvalidInputError as error:
        return await _page(visit, form, str(error))
    return _back(visit, f"Suppressed {_describe(added[0], len(added))}.")


@router.post("/suppressions/lift")
async def lift(visit: Visit) -> Response:
    if not (id_ := visit.filters(_Listed).id):
        raise InvalidInputError.of("id", "is required")
    suppressions, wanted = visit.runtime.suppressions, SuppressionFilter(visit.scope, id_)
    found = (await suppressions.page(wanted, None, 1)).items
    if found and await suppressions.lift(wanted):
        notice = f"Lifted {_describe(found[0])}."
    else:
        notice = "That entry had already been lifted, or replaced by a newer one. Nothing was changed."
    return redirect(visit.request, link("/suppressions", dict(visit.request.query_params), id=None), notice)


@router.get("/suppressions/lift-all")
async def confirm(visit: Visit) -> Response:
    selection = visit.filters(_Selection)
    wanted, now = selection.to_lift(visit.scope), datetime.now(UTC)
    # Entries that are added after this page are not covered by it.
    until = min(wanted.until or now, now)
    counts = await visit.runtime.suppressions.count(selection.wanted(visit.scope)._replace(until=until))
    kept = counts.pop(SuppressionReason.UNSUBSCRIBED, 0) if wanted.without_unsubscribes else 0
    return page(
        visit.request,
        "lift_all",
        selection=selection,
        scope=visit.scope,
        counts=counts,
        total=counts.total(),
        kept=kept,
        until=until,
    )


@router.post("/suppressions/lift-all")
async def lift_all(visit: Visit, form: Form) -> Response:
    suppressions, wanted = visit.runtime.suppressions, visit.filters(_Selection).to_lift(visit.scope)
    if (await suppressions.count(wanted)).total() > build(_Agreed, form).count:
        again = link("/suppressions/lift-all", dict(visit.request.query_params))
        return redirect(visit.request, again, "There are more than you confirmed, so nothing was changed.")
    return _back(visit, f"Lifted {counted(await suppressions.lift(wanted), 'suppression')}.")


async def _page(visit: Visit, form: dict[str, str], error: str | None = None) -> Response:
    shown: dict[str, Any] = {}
    try:
        filters = visit.filters(_Listed)
        search = await filters.search(visit.runtime)
        found = await filters.find(visit.scope, search, visit.runtime)
        shown = {"found": found, "read_as": search.channels, "is_bulk": filters.is_bulk}
    except InvalidInputError as unreadable:
        shown = {"filter_error": str(unreadable)}
    given = {name: value for name, value in visit.request.query_params.items() if value.strip()}
    return page(
        visit.request,
        "suppressions",
        422 if error or "found" not in shown else 200,
        filters={name: value for name, value in given.items() if name not in ("client", "cursor", "limit")},
        clients=list(await visit.clients()),
        scope=visit.scope,
        channels=list(visit.runtime.channels),
        reasons=list(SuppressionReason),
        form=form,
        error=error,
        **shown,
    )


def _describe(entry: SuppressionView, clients: int = 1) -> str:
    category = f"the category {entry.category}" if entry.category else "all categories"
    owner = f"all {clients:,} clients" if clients > 1 else f"the client {entry.client}"
    return f"{printable(entry.value, 254)} ({entry.type}) in {category}, for {owner}"


def _back(visit: Visit, notice: str) -> Response:
    return redirect(visit.request, link("/suppressions", client=visit.scope), notice)
