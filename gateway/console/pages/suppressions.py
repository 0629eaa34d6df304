"""Listing, adding and lifting suppressions."""

import asyncio
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, Response

from gateway.console.formats import counted, link
from gateway.console.render import Confirmation, confirm_again, page, redirect
from gateway.console.visit import Visit
from gateway.http.parameters import NO_REPEATS
from gateway.http.services import KeysDep, SuppressionsDep
from shared.features.suppressions.filters import LiftSelection, NewSuppression, SuppressionPageQuery
from shared.features.suppressions.service import Suppressions, SuppressionView
from shared.model.errors import InvalidInputError
from shared.model.fields import build, printable
from shared.model.suppression import SuppressionReason

router = APIRouter(dependencies=[NO_REPEATS])


@router.get("/suppressions")
async def list_suppressions(visit: Visit, suppressions: SuppressionsDep) -> Response:
    return await _page(visit, suppressions)


@router.post("/suppressions")
async def add(visit: Visit, keys: KeysDep, suppressions: SuppressionsDep) -> Response:
    """With no client chosen, the operator adds an entry for each."""
    await keys.require_client(visit.owner)
    clients = [visit.scope] if visit.scope else list(await visit.clients())
    try:
        entry = build(NewSuppression, visit.form)
        added = await asyncio.gather(*(suppressions.add_manual(client, entry) for client in clients))
    except InvalidInputError as error:
        return await _page(visit, suppressions, str(error))
    return _back(visit, f"Suppressed {_describe(added[0], len(added))}.")


@router.post("/suppressions/lift")
async def lift(visit: Visit, suppressions: SuppressionsDep) -> Response:
    if not (id_ := visit.filters(SuppressionPageQuery).id):
        raise InvalidInputError.of("id", "is required")
    if lifted := await suppressions.lift_one(visit.scope, id_):
        notice = f"Lifted {_describe(lifted)}."
    else:
        notice = "That entry had already been lifted, or replaced by a newer one. Nothing was changed."
    return redirect(visit.request, link("/suppressions", visit.query, id=None), notice)


@router.get("/suppressions/lift-all")
async def confirm(visit: Visit, suppressions: SuppressionsDep) -> Response:
    selection = visit.filters(LiftSelection)
    wanted, now = selection.to_lift(visit.scope), datetime.now(UTC)
    # Entries that are added after this page are not covered by it.
    until = min(wanted.until or now, now)
    counts = await suppressions.store.count(selection.to_filter(visit.scope)._replace(until=until))
    kept = counts.pop(SuppressionReason.UNSUBSCRIBED, 0) if wanted.without_unsubscribes else 0
    figures = {"counts": counts, "total": counts.total(), "kept": kept}
    return page(visit.request, "lift_all", selection=selection, scope=visit.scope, until=until, **figures)


@router.post("/suppressions/lift-all")
async def lift_all(visit: Visit, suppressions: SuppressionsDep) -> Response:
    wanted = visit.filters(LiftSelection).to_lift(visit.scope)
    if (await suppressions.store.count(wanted)).total() > build(Confirmation, visit.form).count:
        return confirm_again(visit.request)
    lifted = await suppressions.store.lift(wanted)
    return _back(visit, f"Lifted {counted(lifted, 'suppression')}.")


async def _page(visit: Visit, suppressions: Suppressions, error: str | None = None) -> Response:
    try:
        query = visit.filters(SuppressionPageQuery)
        found, read_as = await suppressions.page(visit.scope, query)
        shown: dict[str, Any] = {"found": found, "read_as": read_as, "is_bulk": query.is_bulk}
    except InvalidInputError as unreadable:
        shown = {"filter_error": str(unreadable)}
    given = {name: value for name, value in visit.query.items() if value.strip()}
    return page(
        visit.request,
        "suppressions",
        422 if error or "found" not in shown else 200,
        filters={name: value for name, value in given.items() if name not in ("client", "cursor", "limit")},
        clients=list(await visit.clients()),
        scope=visit.scope,
        reasons=list(SuppressionReason),
        form=visit.form,
        error=error,
        **shown,
    )


def _describe(entry: SuppressionView, clients: int = 1) -> str:
    category = f"the category {entry.category}" if entry.category else "all categories"
    owner = f"all {clients:,} clients" if clients > 1 else f"the client {entry.client}"
    return f"{printable(entry.value, 254)} ({entry.type}) in {category}, for {owner}"


def _back(visit: Visit, notice: str) -> Response:
    return redirect(visit.request, link("/suppressions", client=visit.scope), notice)
