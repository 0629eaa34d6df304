"""Dead letters."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request
from pydantic import AfterValidator, BeforeValidator, Field

from gateway.http.auth import OPERATOR_ONLY
from gateway.http.bodies import JsonBody, body_schema
from gateway.http.parameters import NO_QUERY, AnyCase, Cursor, Filters, Limit, Moment, Name, Services, Text
from gateway.http.problems import BODY_PROBLEMS, documented
from gateway.sweeps import sweep_soon
from shared.features.dead_letters.replay import Replay, Replayed
from shared.features.dead_letters.service import Causes, LetterDetail, LetterView, read_destination
from shared.features.dead_letters.store import DeadLetterFilter
from shared.model.errors import InvalidInputError
from shared.model.fields import build
from shared.model.messages import DeadReason
from shared.model.views import Page, View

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
    destination: Annotated[Text, AfterValidator(read_destination)] | None = Field(
        default=None, description="A URL's origin, as in `https://hooks.example.com`."
    )
    lane: Name | None = None
    error: Text | None = Field(default=None, description="A part of the error, in any letter case.")
    cause: Text | None = Field(default=None, description="A group's `cause`, whole.")
    since: Moment | None = None
    until: Moment | None = None

    def wanted(self) -> DeadLetterFilter:
        return DeadLetterFilter(
            self.id, **{name: getattr(self, name) for name in DeadLetterFilter._fields[1:]}
        )


class LetterPageFilters(LetterFilters):
    cursor: Cursor | None = None
    limit: Limit = 50


class Selection(LetterFilters):
    changes_data = True

    all: bool = Field(default=False, description="Needed when there is no filter.")
    dry_run: bool = Field(default=False, description="Only count them.")

    def wanted(self) -> DeadLetterFilter:
        if not (any(wanted := super().wanted()) or self.all):
            raise InvalidInputError.of("all", "must be true when there is no filter")
        return wanted


class ReplaySelection(Selection):
    lift_suppressions: bool = Field(
        default=False,
        description="Lift the `dead-contact` suppressions of the contacts to send to. Opt-outs always stay.",
    )


class Changed(View):
    count: int
    dry_run: bool
    queue_agrees: bool = Field(description="False while the `dlq` queue is still being brought into line.")


class ReplayAnswer(Replayed, Changed):
    pass


_EXAMPLE = {"reason": "retries-exhausted", "channel": "email", "dryRun": True}


@router.get("", summary="List dead letters, newest first")
async def list_letters(runtime: Services, filters: Annotated[LetterPageFilters, Query()]) -> Page[LetterView]:
    return await runtime.letters.page(filters.wanted(), filters.cursor, filters.limit)


@router.get("/causes", summary="Count dead letters by destination and cause")
async def count_letters(runtime: Services, filters: Annotated[LetterFilters, Query()]) -> Causes:
    return await runtime.letters.causes(filters.wanted())


@router.post(
    "/replay",
    summary="Send dead letters again",
    openapi_extra=body_schema(ReplaySelection, _EXAMPLE),
    dependencies=[NO_QUERY],
    responses=BODY_PROBLEMS,
)
async def replay_letters(request: Request, runtime: Services, body: JsonBody) -> ReplayAnswer:
    """Each starts at count 0, and skips the contacts that it has already reached. One that cannot be sent stays."""
    selection = build(ReplaySelection, body)
    replay = new_replay(runtime, lift_suppressions=selection.lift_suppressions, dry_run=selection.dry_run)
    replayed = await replay.run(selection.wanted())
    agrees = selection.dry_run or not replayed.count or await sweep_soon(request.app, runtime)
    return ReplayAnswer(**dict(replayed), queue_agrees=agrees)


@router.post(
    "/discard",
    summary="Give dead letters up",
    openapi_extra=body_schema(Selection, _EXAMPLE),
    dependencies=[NO_QUERY],
    responses=BODY_PROBLEMS,
)
async def discard_letters(request: Request, runtime: Services, body: JsonBody) -> Changed:
    selection = build(Selection, body)
    wanted = selection.wanted()
    if selection.dry_run:
        return Changed(count=(await runtime.letters.causes(wanted)).total, dry_run=True, queue_agrees=True)
    count = await runtime.letters.discard(wanted)
    return Changed(
        count=count, dry_run=False, queue_agrees=not count or await sweep_soon(request.app, runtime)
    )


@router.get(
    "/{id:path}",
    summary="Show a dead letter",
    responses=documented(_404="There is none with that id.", _409="Several have that message id."),
)
async def show_letter(
    runtime: Services, any_id: Annotated[Text, Path(alias="id")], client: Name | None = None
) -> LetterDetail:
    return await runtime.letters.show(any_id, client)


def new_replay(runtime: Services, **options: bool) -> Replay:
    return Replay(runtime.database, runtime.channels, runtime.broker_settings.lanes, **options)
