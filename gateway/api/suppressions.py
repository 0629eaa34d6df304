"""Suppressions."""

import asyncio
from typing import Annotated, Any

from fastapi import Query, Response
from pydantic import Field

from gateway.http.auth import ClientName, ExistingClientName
from gateway.http.bodies import NO_BODY, api_router, example, json_like
from gateway.http.limits import check_array_length
from gateway.http.parameters import NO_REPEATS, ONLY_CLIENT
from gateway.http.problems import NO_SUCH_CLIENT, TOO_LARGE, Problem, documented, problem_of
from gateway.http.services import SuppressionsDep
from shared.features.suppressions.filters import LiftQuery, NewSuppression, SuppressionPageQuery
from shared.features.suppressions.service import Lifted, SuppressionView
from shared.model.errors import InvalidInputError
from shared.model.fields import build
from shared.model.intake import MAX_ARRAY_LENGTH
from shared.model.views import Page, View

router = api_router("suppressions", "/suppressions")
router.responses |= NO_SUCH_CLIENT

_Array = Annotated[list[NewSuppression], Field(min_length=1, max_length=MAX_ARRAY_LENGTH)]
_EXAMPLE = example({"type": "email", "value": "quiet@example.com", "category": "offers"})


class AddedEntry(SuppressionView):
    code: int = 200


class RefusedEntry(View):
    code: int = 422
    error: Problem


class EntryResults(View):
    results: list[AddedEntry | RefusedEntry] = Field(description="One for each item, in order.")


@router.get("", summary="List suppressed contacts, newest first", dependencies=[NO_REPEATS])
async def list_suppressions(
    client: ClientName, suppressions: SuppressionsDep, query: Annotated[SuppressionPageQuery, Query()]
) -> Page[SuppressionView]:
    page, _ = await suppressions.page(client, query)
    return page


@router.post(
    "",
    summary="Suppress one contact or an array of them",
    dependencies=[ONLY_CLIENT],
    responses={
        **TOO_LARGE,
        207: {"model": EntryResults, "description": "Some items of the array were added."},
        422: documented({422: "It is invalid; for an array, none was added."})[422] | {"model": EntryResults},
    },
)
async def add_suppression(
    client: ExistingClientName,
    suppressions: SuppressionsDep,
    body: Annotated[Any, json_like(NewSuppression | _Array), _EXAMPLE],
    response: Response,
) -> SuppressionView | EntryResults:
    """Safe to repeat. An entry that exists gains the note, and becomes `manual` if it was `dead-contact`."""
    if not isinstance(body, list):
        return await suppressions.add_manual(client, build(NewSuppression, body))
    check_array_length(len(body))

    async def add(item: Any) -> AddedEntry | RefusedEntry:
        try:
            return AddedEntry(**dict(await suppressions.add_manual(client, build(NewSuppression, item))))
        except InvalidInputError as error:
            return RefusedEntry(error=problem_of(error))

    adding = []
    for item in body:
        adding.append(asyncio.create_task(add(item)))
        # One in each pass of the event loop, as some addresses are slow to read.
        await asyncio.sleep(0)
    results = await asyncio.gather(*adding)
    added = sum(isinstance(result, AddedEntry) for result in results)
    response.status_code = 200 if added == len(results) else 207 if added else 422
    return EntryResults(results=results)


@router.delete(
    "", summary="Lift a contact's suppressions, or all that match", dependencies=[NO_BODY, NO_REPEATS]
)
async def lift_suppressions(
    client: ClientName, suppressions: SuppressionsDep, query: Annotated[LiftQuery, Query()]
) -> Lifted:
    """An unsubscribe is lifted only by `contact`, `id` or `reason=unsubscribed`."""
    return await suppressions.lift(client, query)
