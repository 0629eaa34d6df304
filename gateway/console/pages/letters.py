"""Dead letters by cause, and replaying or discarding them."""

from fastapi import APIRouter, Response

from gateway.api.letters import LetterPageFilters
from gateway.api.queries import Filters
from gateway.console.formats import counted, link
from gateway.console.pages.notifications import One
from gateway.console.render import page, redirect
from gateway.console.visit import OPERATOR_ONLY, Form, Visit
from gateway.sweeps import sweep_soon
from shared.model.errors import NotFoundError
from shared.model.fields import build
from shared.store.letters import LetterFilter

router = APIRouter(dependencies=[OPERATOR_ONLY])

_DONE = {"replay": "Replayed", "discard": "Discarded"}
_PATIENCE = 0.1


class _Agreed(Filters):
    count: int = 0


@router.get("/letters")
async def list_letters(visit: Visit) -> Response:
    filters, wanted = visit.filters(LetterPageFilters), _selection(visit)
    return page(
        visit.request,
        "letters",
        causes=await visit.runtime.letters.causes(wanted),
        found=await visit.runtime.letters.page(wanted, filters.cursor, filters.limit),
        selection={name: value for name, value in visit.request.query_params.items() if name != "cursor"},
    )


@router.get("/letter")
async def show(visit: Visit) -> Response:
    return page(visit.request, "letter", it=await visit.runtime.letters.show(visit.filters(One).id))


@router.get("/letters/{action}")
async def confirm(visit: Visit, action: str) -> Response:
    _check(action)
    wanted = _selection(visit).pinned()
    causes = await visit.runtime.letters.causes(wanted)
    return page(visit.request, "confirm", action=action, causes=causes, until=wanted.until)


@router.post("/letters/{action}")
async def change(visit: Visit, form: Form, action: str) -> Response:
    _check(action)
    letters, wanted = visit.runtime.letters, _selection(visit).pinned()
    if (await letters.causes(wanted)).total > build(_Agreed, form).count:
        again = link(f"/letters/{action}", dict(visit.request.query_params))
        return redirect(visit.request, again, "There are more than you confirmed, so nothing was changed.")
    count = await (letters.replay if action == "replay" else letters.discard)(wanted)
    if count:
        await sweep_soon(visit.request.app, visit.runtime, _PATIENCE)
    return redirect(visit.request, link("/letters"), f"{_DONE[action]} {counted(count, 'dead letter')}.")


def _check(action: str) -> None:
    if action not in _DONE:
        raise NotFoundError("Dead letters can be replayed or discarded.")


def _selection(visit: Visit) -> LetterFilter:
    """A group is named to the letter: one with no channel or no cause must not stand for all of them."""
    wanted, query = visit.filters(LetterPageFilters).wanted(), visit.request.query_params
    return wanted._replace(
        channel="" if query.get("channel") == "" else wanted.channel, cause=query.get("cause", wanted.cause)
    )
