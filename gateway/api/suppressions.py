"""Opt-outs."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import Field

from gateway.api.suppression_input import EntriesToLift, EntryPage, NewEntry, explain_no_match
from gateway.http.auth import Client, KnownClient
from gateway.http.bodies import NO_BODY, JsonBody, body_schema
from gateway.http.parameters import NO_REPEATS, ONLY_CLIENT, Services
from gateway.http.problems import BODY_PROBLEMS, NO_SUCH_CLIENT, Problem, RefusedError, documented, problem_of
from shared.features.suppressions.service import SuppressionView
from shared.model.errors import InvalidInputError
from shared.model.fields import build
from shared.model.intake import MAX_ARRAY_LENGTH
from shared.model.suppression import SuppressionReason
from shared.model.views import Page, View

router = APIRouter(
    prefix="/suppressions",
    tags=["suppressions"],
    responses=documented(_422="A bad parameter.") | NO_SUCH_CLIENT,
)

#: Few enough that reading the slowest kind of address does not hold the event loop.
_ITEMS_AT_ONCE = 50


class AddedEntry(SuppressionView):
    code: int = 200


class RefusedEntry(View):
    code: int = 422
    error: Problem


class EntryResults(View):
    results: list[AddedEntry | RefusedEntry] = Field(description="One for each item, in order.")


class Lifted(View):
    lifted: int
    unsubscribes_kept: int = Field(
        default=0,
        exclude_if=lambda count: not count,
        description="They match, but need `reason=unsubscribed`. Absent if there are none.",
    )
    dry_run: bool = Field(default=False, exclude_if=lambda dry: not dry, description="Absent unless true.")


def _one_or_array() -> dict[str, Any]:
    extra = body_schema(NewEntry, {"type": "email", "value": "quiet@example.com", "category": "offers"})
    content = extra["requestBody"]["content"]["application/json"]
    array = {"type": "array", "items": content["schema"], "minItems": 1, "maxItems": MAX_ARRAY_LENGTH}
    content["schema"] = {"oneOf": [content["schema"], array]}
    return extra


@router.get("", summary="List suppressed contacts, newest first", dependencies=[NO_REPEATS])
async def list_suppressions(
    client: Client, runtime: Services, filters: Annotated[EntryPage, Query()]
) -> Page[SuppressionView]:
    return await filters.find(client, await filters.search(runtime), runtime)


@router.post(
    "",
    summary="Suppress one contact or an array of them",
    openapi_extra=_one_or_array(),
    dependencies=[ONLY_CLIENT],
    responses={
        **BODY_PROBLEMS,
        207: {"model": EntryResults, "description": "Some items of the array were added."},
        422: documented(_422="It is invalid; for an array, no item was added.")[422]
        | {"model": EntryResults},
    },
)
async def add_suppression(
    client: KnownClient, runtime: Services, body: JsonBody, response: Response
) -> SuppressionView | EntryResults:
    """Safe to repeat. An entry that exists gains the note, and becomes `manual` if it was `dead-contact`."""
    if not isinstance(body, list):
        return await build(NewEntry, body).add(client, runtime)
    if not 0 < len(body) <= MAX_ARRAY_LENGTH:
        code = 413 if body else 422
        raise RefusedError(code, f"An array holds 1 to {MAX_ARRAY_LENGTH:,} items, not {len(body):,}.")

    async def add(item: Any) -> AddedEntry | RefusedEntry:
        try:
            return AddedEntry(**dict(await build(NewEntry, item).add(client, runtime)))
        except InvalidInputError as error:
            return RefusedEntry(error=problem_of(error))

    results: list[AddedEntry | RefusedEntry] = []
    for start in range(0, len(body), _ITEMS_AT_ONCE):
        results += await asyncio.gather(*map(add, body[start : start + _ITEMS_AT_ONCE]))
    added = sum(isinstance(result, AddedEntry) for result in results)
    response.status_code = 200 if added == len(results) else 207 if added else 422
    return EntryResults(results=results)


@router.delete(
    "", summary="Lift a contact's suppressions, or all that match", dependencies=[NO_BODY, NO_REPEATS]
)
async def lift_suppressions(
    client: Client, runtime: Services, filters: Annotated[EntriesToLift, Query()]
) -> Lifted:
    """An unsubscribe is lifted only by `contact`, `id` or `reason=unsubscribed`."""
    suppressions, search = runtime.suppressions, await filters.search(runtime)
    wanted = filters.to_lift(client, search.address_hashes)
    lifted = (
        (await suppressions.count(wanted)).total() if filters.dry_run else await suppressions.lift(wanted)
    )
    if not lifted:
        await explain_no_match(client, search, runtime)
        if search.guesses and await suppressions.count(filters.wanted(client, search.guesses)):
            raise InvalidInputError.of("contact", "may be a suppressed phone number; start it with `+`")
    kept = 0
    if wanted.without_unsubscribes:
        kept = (
            await suppressions.count(filters.wanted(client)._replace(reason=SuppressionReason.UNSUBSCRIBED))
        ).total()
    return Lifted(lifted=lifted, unsubscribes_kept=kept, dry_run=filters.dry_run)
