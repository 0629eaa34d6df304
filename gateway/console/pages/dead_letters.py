"""Dead letters by cause, and replaying or discarding them."""

from fastapi import APIRouter, Response

from gateway.console.formats import counted, link
from gateway.console.pages.notifications import One
from gateway.console.render import Confirmation, confirm_again, page, redirect
from gateway.console.visit import OPERATOR_ONLY, Visit
from gateway.http.services import DeadLettersDep
from shared.features.dead_letters.filters import DeadLetterPageQuery
from shared.features.dead_letters.replay import Replayed
from shared.features.dead_letters.store import DeadLetterFilter
from shared.model.errors import NotFoundError
from shared.model.fields import build

router = APIRouter(dependencies=[OPERATOR_ONLY])

#: The pages read the table, so they need not wait for the queue.
_SWEEP_TIMEOUT = 0.1


@router.get("/letters")
async def list_dead_letters(visit: Visit, dead_letters: DeadLettersDep) -> Response:
    query, wanted = visit.filters(DeadLetterPageQuery), _selection(visit)
    causes = await dead_letters.causes(wanted)
    found = await dead_letters.page(wanted, query.cursor, query.limit)
    selection = {name: value for name, value in visit.query.items() if name != "cursor"}
    return page(visit.request, "dead_letters", causes=causes, found=found, selection=selection)


@router.get("/letter")
async def show(visit: Visit, dead_letters: DeadLettersDep) -> Response:
    return page(visit.request, "dead_letter", it=await dead_letters.show(visit.filters(One).id))


@router.get("/letters/{action}")
async def confirm(visit: Visit, dead_letters: DeadLettersDep, action: str) -> Response:
    _check(action)
    wanted = _selection(visit).pinned()
    causes = await dead_letters.causes(wanted)
    if action == "discard":
        return page(visit.request, "discard", causes=causes, until=wanted.until)
    plan = await dead_letters.replay(wanted, dry_run=True)
    return page(visit.request, "replay", causes=causes, until=wanted.until, plan=plan, liftable=plan.liftable)


@router.post("/letters/{action}")
async def change(visit: Visit, dead_letters: DeadLettersDep, action: str) -> Response:
    _check(action)
    wanted, confirmed = _selection(visit).pinned(), build(Confirmation, visit.form)
    if (await dead_letters.causes(wanted)).total > confirmed.count:
        return confirm_again(visit.request)
    if action == "discard":
        discarded = await dead_letters.discard(wanted, sweep_timeout=_SWEEP_TIMEOUT)
        notice = f"Discarded {counted(discarded.count, 'dead letter')}."
    else:
        lift = confirmed.lift_suppressions
        replayed = await dead_letters.replay(wanted, lift_suppressions=lift, sweep_timeout=_SWEEP_TIMEOUT)
        notice = _notice(replayed)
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
    """A group is named exactly: one with no channel, destination or cause must not stand for all of them."""
    wanted, query = visit.filters(DeadLetterPageQuery).to_filter(), visit.query
    return wanted._replace(
        channel="" if query.get("channel") == "" else wanted.channel,
        destination="" if query.get("destination") == "" else wanted.destination,
        cause=query.get("cause", wanted.cause),
    )
