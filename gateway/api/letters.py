"""Dead letters."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request
from pydantic import BeforeValidator, Field

from gateway.api.bodies import JsonBody, body_schema
from gateway.api.queries import NO_QUERY, AnyCase, Cursor, Filters, Limit, Moment, Name, Services, Text
from gateway.auth import OPERATOR_ONLY
from gateway.problems import BODY_PROBLEMS, documented
from gateway.sweeps import sweep_soon
from shared.actions.letters import Causes, LetterDetail, LetterView
from shared.actions.views import Page, View
from shared.model.errors import InvalidInputError
from shared.model.fields import build
from shared.model.status import DeadReason
from shared.store.letters import LetterFilter

router = APIRouter(
    prefix="/dlq",
    tags=["dead letters"],
    dependencies=[OPERATOR_ONLY],
    responses=documented(_422="A bad parameter."),
)


class LetterFilters(Filters):
    id: Annotated[
        list[Text], BeforeValidator(lambda given: given if isinstance(given, list) else [given])
    ] = Field(default=[], max_length=1000, description="Of letters, notifications or messages.")
    client: Name | None = None
    reason: Annotated[DeadReason, AnyCase] | None = None
    channel: Name | None = None
    lane: Name | None = None
    error: Text | None = Field(default=None, description="A part of the error, in any letter case.")
    cause: Text | None = Field(default=None, description="A group's `cause`, whole.")
    since: Moment | None = None
    until: Moment | None = None

    def wanted(self) -> LetterFilter:
        return LetterFilter(self.id, **{name: getattr(self, name) for name in LetterFilter._fields[1:]})


class LetterPageFilters(LetterFilters):
    cursor: Cursor | None = None
    limit: Limit = 50


class Selection(LetterFilters):
    changes_data = True

    all: bool = Field(default=False, description="Needed when there is no filter.")
    dry_run: bool = Field(default=False, description="Only count them.")


class Changed(View):
    count: int
    dry_run: bool
    queue_agrees: bool = Field(description="False while the `dlq` queue is still being brought into line.")


_SELECTION = body_schema(Selection, {"reason": "retries-exhausted", "channel": "email", "dryRun": True})


@router.get("", summary="List dead letters, newest first")
async def list_letters(runtime: Services, filters: Annotated[LetterPageFilters, Query()]) -> Page[LetterView]:
    return await runtime.letters.page(filters.wanted(), filters.cursor, filters.limit)


@router.get("/causes", summary="Count dead letters by cause")
async def count_letters(runtime: Services, filters: Annotated[LetterFilters, Query()]) -> Causes:
    return await runtime.letters.causes(filters.wanted())


@router.post(
    "/replay",
    summary="Send dead letters again",
    openapi_extra=_SELECTION,
    dependencies=[NO_QUERY],
    responses=BODY_PROBLEMS,
)
async def replay_letters(request: Request, runtime: Services, body: JsonBody) -> Changed:
    """Each starts at count 0, and skips the contacts that it has already reached."""
    return await _change(request, runtime, build(Selection, body), runtime.letters.replay)


@router.post(
    "/discard",
    summary="Give dead letters up",
    openapi_extra=_SELECTION,
    dependencies=[NO_QUERY],
    responses=BODY_PROBLEMS,
)
async def discard_letters(request: Request, runtime: Services, body: JsonBody) -> Changed:
    return await _change(request, runtime, build(Selection, body), runtime.letters.discard)


@router.get(
    "/{id:path}",
    summary="Show a dead letter",
    responses=documented(_404="There is none with that id.", _409="Several have that message id."),
)
async def show_letter(
    runtime: Services, any_id: Annotated[Text, Path(alias="id")], client: Name | None = None
) -> LetterDetail:
    return await runtime.letters.show(any_id, client)


async def _change(
    request: Request,
    runtime: Services,
    selection: Selection,
    change: Callable[[LetterFilter], Awaitable[int]],
) -> Changed:
    wanted = selection.wanted()
    if not (selection.all or any(wanted)):
        raise InvalidInputError.of("all", "must be true when there is no filter")
    if selection.dry_run:
        return Changed(count=(await runtime.letters.causes(wanted)).total, dry_run=True, queue_agrees=True)
    count = await change(wanted)
    return Changed(
        count=count, dry_run=False, queue_agrees=not count or await sweep_soon(request.app, runtime)
    )
