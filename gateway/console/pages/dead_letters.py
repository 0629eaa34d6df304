"""Dead letters by cause, and replaying or discarding them."""

from fastapi import APIRouter, Response

from gateway.api.dead_letters import LetterPageFilters, new_replay
from gateway.console.formats import counted, link
from gateway.console.pages.notifications import One
from gateway.console.render import page, redirect
from gateway.console.visit import OPERATOR_ONLY, Form, Visit
from gateway.http.parameters import Filters
from gateway.sweeps import sweep_soon
from shared.features.dead_letters.replay import Replayed
from shared.features.dead_letters.store import DeadLetterFilter
from shared.model.errors import NotFoundError
from shared.model.fields import build

router = APIRouter(dependencies=[OPERATOR_ONLY])

_PATIENCE = 0.1


class _Agreed(Filters):
    count: int = 0
    lift_suppressions: bool = False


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
    if action == "discard":
        return page(visit.request, "confirm", action=action, causes=causes, until=wanted.until)
    replay = new_replay(visit.runtime, dry_run=True)
    plan = await replay.run(wanted)
    return page(
        visit.request, "replay", causes=causes, until=wanted.until, plan=plan, liftable=len(replay.liftable)
    )


@router.post("/letters/{action}")
async def change(visit: Visit, form: Form, action: str) -> Response:
    _check(action)
    letters, wanted, agreed = visit.runtime.letters, _selection(visit).pinned(), build(_Agreed, form)
    if (await letters.causes(wanted)).total > agreed.count:
        again = link(f"/letters/{action}", dict(visit.request.query_params))
        return redirect(visit.request, again, "There are more than you confirmed, so nothing was changed.")
    if action == "discard":
        count = await letters.discard(wanted)
        notice = f"Discarded {counted(count, 'dead letter')}."
    else:
        replayed = await new_replay(visit.runtime, lift_suppressions=agreed.lift_suppressions).run(wanted)
        count, notice = replayed.count, _notice(replayed)
    if count:
        await sweep_soon(visit.request.app, visit.runtime, _PATIENCE)
    return redirect(visit.request, link("/letters"), notice)


def _notice(replayed: Replayed) -> str:
    sentences = [f"Replayed {counted(replayed.count, 'dead letter')}."]
    if replayed.lifted:
        sentences.append(f"Lifted {counted(replayed.lifted, 'suppression')}.")
    sentences += (f"Skipped {each.count:,}: {each.explanation}" for each in replayed.skip_reasons)
    return " ".join(sentences)


def _check(action: str) -> None:
    if action not in ("replay", "discard"):
        raise NotFoundError("Dead letters can be replayed or discarded.")


def _selection(visit: Visit) -> DeadLetterFilter:
    """A group is named to the letter: one with no channel, destination or cause must not stand for all of them."""
    wanted, query = visit.filters(LetterPageFilters).wanted(), visit.request.query_params
    return wanted._replace(
        channel="" if query.get("channel") == "" else wanted.channel,
        destination="" if query.get("destination") == "" else wanted.destination,
        cause=query.get("cause", wanted.cause),
    )
