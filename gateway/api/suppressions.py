"""Opt-outs."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import AfterValidator, Field

from gateway.api.bodies import NO_BODY, JsonBody, body_schema
from gateway.api.queries import ONLY_CLIENT, ClientFilters, Cursor, Filters, Limit, Name, Services, Text
from gateway.auth import Client, KnownClient
from gateway.problems import BODY_PROBLEMS, NO_SUCH_CLIENT, documented
from shared.actions.suppress import SuppressionView
from shared.actions.views import Page, View
from shared.channels.contacts import clean_contact, stored_forms
from shared.model.errors import InvalidInputError
from shared.model.fields import build, read_name
from shared.model.notification import MAX_CONTACT_LENGTH, Contact
from shared.store.suppressions import SuppressionFilter, Why

router = APIRouter(
    prefix="/suppressions", tags=["suppressions"], responses=documented(_422="A bad parameter.")
)


class Entries(ClientFilters):
    id: Cursor | None = None
    contact: Text | None = Field(
        default=None, description="An address, alone or as `email:user@example.com`."
    )
    category: Name | None = None

    def wanted(self, client: str, runtime: Services) -> SuppressionFilter:
        digests = list(stored_forms(self.contact, runtime.channels)) if self.contact else ()
        return SuppressionFilter(client, self.id, digests, self.category)


class EntriesToLift(Entries):
    changes_data = True


class EntryPage(Entries):
    cursor: Cursor | None = None
    limit: Limit = 50


class NewEntry(Filters):
    type: Name
    value: Text = Field(max_length=MAX_CONTACT_LENGTH)
    category: Annotated[str, AfterValidator(lambda name: read_name(name, "category"))] | None = Field(
        default=None, description="By default it holds for everything."
    )
    detail: Text = Field(default="", max_length=500, description="A note on why.")

    async def add(self, client: str, runtime: Services) -> SuppressionView:
        contact = Contact.model_construct(type=self.type, value=self.value)
        clean_contact(contact, runtime.channels)
        return await runtime.suppressions.add(client, contact, Why.MANUAL, self.category, self.detail)


class Lifted(View):
    lifted: int


@router.get("", summary="List suppressed contacts, newest first")
async def list_suppressions(
    client: Client, runtime: Services, filters: Annotated[EntryPage, Query()]
) -> Page[SuppressionView]:
    return await runtime.suppressions.page(filters.wanted(client, runtime), filters.cursor, filters.limit)


@router.post(
    "",
    summary="Suppress a contact",
    openapi_extra=body_schema(
        NewEntry, {"type": "email", "value": "quiet@example.com", "category": "offers"}
    ),
    dependencies=[ONLY_CLIENT],
    responses=BODY_PROBLEMS | NO_SUCH_CLIENT,
)
async def add_suppression(client: KnownClient, runtime: Services, body: JsonBody) -> SuppressionView:
    return await build(NewEntry, body).add(client, runtime)


@router.delete("", summary="Lift a contact's suppressions", dependencies=[NO_BODY], responses=NO_SUCH_CLIENT)
async def lift_suppressions(
    client: Client, runtime: Services, filters: Annotated[EntriesToLift, Query()]
) -> Lifted:
    """Without `category`, all of that contact's."""
    if not (filters.id or filters.contact):
        raise InvalidInputError.of("contact", "is required, unless there is an `id`")
    if not (lifted := await runtime.suppressions.lift(filters.wanted(client, runtime))):
        await runtime.keys.require_client(client)
    return Lifted(lifted=lifted)
