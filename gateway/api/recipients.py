"""Recipients and their contacts."""

from typing import Annotated, Any

from fastapi import Path, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from gateway.http.auth import ClientName, ExistingClientName
from gateway.http.bodies import NO_BODY, api_router, exact, example, json_like
from gateway.http.limits import check_array_length
from gateway.http.parameters import NO_REPEATS, ONLY_CLIENT
from gateway.http.problems import NO_SUCH_CLIENT, TOO_LARGE, Problem, documented, problem_of
from gateway.http.services import DeletionDep, RecipientExportDep, RecipientsDep
from shared.features.privacy.erase import Erased
from shared.features.privacy.recipient_export import RecipientData
from shared.features.recipients.service import Rotation
from shared.features.recipients.store import Changed
from shared.features.recipients.views import (
    RecipientContactView,
    RecipientQuery,
    RecipientView,
    contact_view,
    view_of,
)
from shared.model import request
from shared.model.errors import InvalidInputError
from shared.model.fields import printable
from shared.model.filters import ClientFilters
from shared.model.intake import MAX_ARRAY_LENGTH
from shared.model.views import Page, View

router = api_router("recipients", "/recipients")
#: An id may hold a slash, so routes that end in it come after all others.
last_router = api_router("recipients", "/recipients")

RecipientId = Annotated[str, Path(alias="id", examples=["user-42"])]
NO_RECIPIENT = documented({404: "This client has no such recipient."})

_EMAIL = {"type": "email", "value": "user@example.com"}
_PERSON = {"name": "Ana", "contacts": [_EMAIL], "locale": "pt-BR"}
_Body = Annotated[Any, json_like(request.Recipient), example(_PERSON)]
_Array = Annotated[list[request.Recipient], Field(min_length=1, max_length=MAX_ARRAY_LENGTH)]
_SAVED = {201: {"model": RecipientView, "description": "The id is new."}} | TOO_LARGE | NO_SUCH_CLIENT


class ContactQuery(ClientFilters):
    changes_data = True

    type: str | None = None
    value: str | None = None


class RecipientResult(View):
    id: str | None
    code: int = Field(description="201 if it is new, 200 if it was known, or 422.")
    error: Problem | None = Field(default=None, exclude_if=lambda error: error is None)


class RecipientResults(View):
    results: list[RecipientResult] = Field(description="One for each item, in order.")


@router.get(
    "", summary="List recipients by id", response_model=Page[RecipientView], dependencies=[NO_REPEATS]
)
async def list_recipients(
    client: ClientName, recipients: RecipientsDep, query: Annotated[RecipientQuery, Query()]
) -> Response:
    return exact(await recipients.page(client, query))


@router.post(
    "",
    summary="Create or change an array of recipients",
    dependencies=[ONLY_CLIENT],
    responses={
        **TOO_LARGE,
        **NO_SUCH_CLIENT,
        207: {"model": RecipientResults, "description": "Some items were saved."},
        422: documented({422: "It is invalid, or no item was saved."})[422] | {"model": RecipientResults},
    },
)
async def save_recipients(
    client: ExistingClientName,
    recipients: RecipientsDep,
    body: Annotated[Any, json_like(_Array), example([{"id": "user-42", **_PERSON}])],
    response: Response,
) -> RecipientResults:
    """Each as PATCH would."""
    items = body if isinstance(body, list) else [body]
    check_array_length(len(items))
    results = list(map(_result, items, await recipients.save_all(client, items), strict=True))
    saved = sum(result.error is None for result in results)
    response.status_code = 200 if saved == len(results) else 207 if saved else 422
    return RecipientResults(results=results)


@router.post(
    "/{id:path}/contacts",
    summary="Add one contact",
    response_model=RecipientView,
    dependencies=[ONLY_CLIENT],
    responses=NO_RECIPIENT | TOO_LARGE,
)
async def add_contact(
    client: ClientName,
    recipients: RecipientsDep,
    recipient_id: RecipientId,
    body: Annotated[Any, json_like(request.RecipientContact), example(_EMAIL)],
) -> Response:
    """A device's token leaves whoever had it."""
    return exact(view_of(await recipients.add_contact(client, recipient_id, body)))


@router.delete(
    "/{id:path}/contacts",
    summary="Remove one contact",
    response_model=RecipientView,
    responses=NO_RECIPIENT | TOO_LARGE,
)
async def remove_contact(
    client: ClientName,
    recipients: RecipientsDep,
    recipient_id: RecipientId,
    query: Annotated[ContactQuery, Query()],
    body: Annotated[Any, json_like(request.Contact, may_be_empty=True), example(_EMAIL)] = None,
) -> Response:
    """Give `type` and `value` in the body or in the query."""
    in_query = query.model_dump(exclude={"client"}, exclude_none=True)
    if body and in_query:
        raise InvalidInputError.of("", "Give the contact in the body or in the query, not in both")
    return exact(view_of(await recipients.remove_contact(client, recipient_id, body or in_query)))


@router.post(
    "/{id:path}/secret",
    summary="Rotate a webhook's secret",
    dependencies=[ONLY_CLIENT],
    responses=NO_RECIPIENT | TOO_LARGE | documented({409: "The last rotation's overlap has not ended."}),
)
async def rotate_secret(
    client: ClientName,
    recipients: RecipientsDep,
    recipient_id: RecipientId,
    body: Annotated[
        Any, json_like(Rotation), example({"value": "https://hooks.example.com/in", "overlap": "24h"})
    ],
) -> RecipientContactView:
    return contact_view(await recipients.rotate_secret(client, recipient_id, body))


@router.get(
    "/{id:path}/export",
    summary="Export all that is stored about a recipient",
    response_model=RecipientData,
    dependencies=[ONLY_CLIENT],
    responses=NO_RECIPIENT,
)
async def export_recipient(
    client: ClientName, export: RecipientExportDep, recipient_id: RecipientId
) -> Response:
    """Without sensitive content and webhooks' secrets."""
    return StreamingResponse(await export.open(client, recipient_id), media_type="application/json")


@last_router.delete(
    "/{id:path}",
    summary="Delete a recipient, and erase their data",
    dependencies=[ONLY_CLIENT, NO_BODY],
    responses=NO_RECIPIENT | documented({409: "A send to them has not ended yet; try again."}),
)
async def delete_recipient(client: ClientName, deletion: DeletionDep, recipient_id: RecipientId) -> Erased:
    """Their opt-outs stay, as hashes. If it is cut short, repeat it."""
    return await deletion.delete(client, recipient_id)


@last_router.get(
    "/{id:path}", summary="Show a recipient", response_model=RecipientView, responses=NO_RECIPIENT
)
async def show_recipient(
    client: ClientName, recipients: RecipientsDep, recipient_id: RecipientId
) -> Response:
    return exact(view_of(await recipients.get(client, recipient_id)))


@last_router.put(
    "/{id:path}",
    summary="Create a recipient, or replace its name, locale and data",
    response_model=RecipientView,
    dependencies=[ONLY_CLIENT],
    responses=_SAVED,
)
async def replace_recipient(
    client: ExistingClientName, recipients: RecipientsDep, recipient_id: RecipientId, body: _Body
) -> Response:
    """Preferences, topics, an omitted zone and contacts of other types stay."""
    return _saved(await recipients.save(client, recipient_id, body, replaces=True))


@last_router.patch(
    "/{id:path}",
    summary="Create a recipient, or change what is given",
    response_model=RecipientView,
    dependencies=[ONLY_CLIENT],
    responses=_SAVED,
)
async def change_recipient(
    client: ExistingClientName, recipients: RecipientsDep, recipient_id: RecipientId, body: _Body
) -> Response:
    """`data` is merged by key. Null unsets a field or a key."""
    return _saved(await recipients.save(client, recipient_id, body, replaces=False))


def _saved(changed: Changed) -> Response:
    return exact(view_of(changed.new), 200 if changed.old else 201)


def _result(item: Any, result: Changed | InvalidInputError) -> RecipientResult:
    if isinstance(result, Changed):
        return RecipientResult(id=result.new.id, code=200 if result.old else 201)
    given = item.get("id") if isinstance(item, dict) else None
    shown = printable(str(given), 200) if type(given) in (str, int) else None
    return RecipientResult(id=shown, code=422, error=problem_of(result))
