"""Dead letters."""

from typing import Annotated

from fastapi import Path, Query
from pydantic import Field

from gateway.http.auth import OPERATOR_ONLY
from gateway.http.bodies import JSON, api_router, example
from gateway.http.parameters import NO_QUERY
from gateway.http.problems import TOO_LARGE, documented
from gateway.http.services import DeadLettersDep
from shared.features.dead_letters.filters import DeadLetterPageQuery, DeadLetterQuery
from shared.features.dead_letters.replay import Changed, Replayed
from shared.features.dead_letters.service import Causes, DeadLetterDetail, DeadLetterView
from shared.features.dead_letters.store import DeadLetterFilter
from shared.model.errors import InvalidInputError
from shared.model.filters import Name, Text
from shared.model.views import Page

router = api_router("dead letters", "/dlq", OPERATOR_ONLY)

_EXAMPLE = example({"reason": "retries-exhausted", "channel": "email", "dryRun": True})


class Selection(DeadLetterQuery):
    changes_data = True

    all: bool = Field(default=False, description="Needed when there is no filter.")
    dry_run: bool = Field(default=False, description="Only count them.")

    def to_filter(self) -> DeadLetterFilter:
        if not (any(wanted := super().to_filter()) or self.all):
            raise InvalidInputError.of("all", "must be true when there is no filter")
        return wanted


class ReplaySelection(Selection):
    lift_suppressions: bool = Field(
        default=False,
        description="Lift the `dead-contact` suppressions of the contacts to send to. Opt-outs always stay.",
    )


@router.get("", summary="List dead letters, newest first")
async def list_dead_letters(
    dead_letters: DeadLettersDep, query: Annotated[DeadLetterPageQuery, Query()]
) -> Page[DeadLetterView]:
    return await dead_letters.page(query.to_filter(), query.cursor, query.limit)


@router.get("/causes", summary="Count dead letters by destination and cause")
async def count_dead_letters(
    dead_letters: DeadLettersDep, query: Annotated[DeadLetterQuery, Query()]
) -> Causes:
    return await dead_letters.causes(query.to_filter())


@router.post("/replay", summary="Send dead letters again", dependencies=[NO_QUERY], responses=TOO_LARGE)
async def replay_dead_letters(
    dead_letters: DeadLettersDep, body: Annotated[ReplaySelection, JSON, _EXAMPLE]
) -> Replayed:
    """Each starts at count 0, and skips the contacts that it has already reached. One that cannot be sent stays."""
    return await dead_letters.replay(
        body.to_filter(), lift_suppressions=body.lift_suppressions, dry_run=body.dry_run
    )


@router.post("/discard", summary="Discard dead letters", dependencies=[NO_QUERY], responses=TOO_LARGE)
async def discard_dead_letters(
    dead_letters: DeadLettersDep, body: Annotated[Selection, JSON, _EXAMPLE]
) -> Changed:
    return await dead_letters.discard(body.to_filter(), dry_run=body.dry_run)


@router.get(
    "/{id:path}",
    summary="Show a dead letter",
    responses=documented({404: "There is none with that id.", 409: "Several have that message id."}),
)
async def show_dead_letter(
    dead_letters: DeadLettersDep, any_id: Annotated[Text, Path(alias="id")], client: Name | None = None
) -> DeadLetterDetail:
    return await dead_letters.show(any_id, client)
