"""The filters and entries of `/suppressions`, which the console shares."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from gateway.http.parameters import ClientFilters, Cursor, Filters, Limit, Moment, Name, Services, Text
from shared.channels.contact_search import ContactSearch, read_contact_search
from shared.channels.contacts import clean_contact
from shared.channels.pasted import clean_pasted
from shared.features.suppressions.service import SuppressionView
from shared.features.suppressions.store import SuppressionFilter
from shared.model.errors import InvalidInputError
from shared.model.fields import read_name
from shared.model.notification import MAX_CONTACT_LENGTH, Contact
from shared.model.suppression import SuppressionReason
from shared.model.views import Page
from shared.net.urls import clean_domain

_EVERYTHING = re.compile(r"\*|everything|(?:all|any)(?:[ _-]categor(?:y|ies))?")

Category = Annotated[
    Name, AfterValidator(lambda name: name if _EVERYTHING.fullmatch(name) else read_name(name, "category"))
]
Domain = Annotated[Text, AfterValidator(lambda text: text and clean_domain(clean_pasted(text)))]
Reason = Annotated[
    SuppressionReason, BeforeValidator(lambda text: re.sub("[ _]", "-", str(text).strip().lower()))
]


class Entries(ClientFilters):
    id: Cursor | None = None
    contact: Text | None = Field(
        default=None, description="An address, alone or as `email:user@example.com`."
    )
    category: Category | None = Field(
        default=None, description="`all` also finds the entries that hold for everything."
    )
    reason: Reason | None = None
    domain: Domain | None = Field(
        default=None, description="An email address's domain or a URL's host, without its subdomains."
    )
    since: Moment | None = Field(default=None, description="Added at or after this time.")
    until: Moment | None = Field(default=None, description="Added before this time.")

    @property
    def is_bulk(self) -> bool:
        return not (self.id or self.contact) and any((self.reason, self.domain, self.since, self.until))

    def wanted(self, client: str | None, address_hashes: Sequence[str] = ()) -> SuppressionFilter:
        # A notification's category may itself be named `all`, and its unsubscribes are stored under that name.
        name = self.category or None
        category = ("", name) if name and _EVERYTHING.fullmatch(name) else name
        return SuppressionFilter(
            client,
            self.id,
            address_hashes,
            category,
            self.reason,
            self.domain or None,
            self.since,
            self.until,
        )

    def to_lift(self, client: str | None, address_hashes: Sequence[str] = ()) -> SuppressionFilter:
        """People's own unsubscribes are included only when they are asked for."""
        if not (self.id or address_hashes or self.is_bulk):
            raise InvalidInputError.of(
                "contact", "is required, unless there is an `id`, `reason`, `domain`, `since` or `until`"
            )
        return self.wanted(client, address_hashes)._replace(
            without_unsubscribes=self.is_bulk and not self.reason
        )

    async def search(self, runtime: Services) -> ContactSearch:
        if self.contact:
            return await read_contact_search(self.contact, runtime.channels)
        return ContactSearch([], [], [], None)


class EntryPage(Entries):
    cursor: Cursor | None = None
    limit: Limit = 50

    async def find(
        self, client: str | None, search: ContactSearch, runtime: Services
    ) -> Page[SuppressionView]:
        wanted = self.wanted(client, search.address_hashes + search.guesses)
        found = await runtime.suppressions.page(wanted, self.cursor, self.limit)
        if not found.items:
            await explain_no_match(client, search, runtime)
        return found


class EntriesToLift(Entries):
    changes_data = True

    dry_run: bool = Field(default=False, description="Only count them.")


class NewEntry(Filters):
    type: Name
    value: Text = Field(max_length=MAX_CONTACT_LENGTH)
    category: Category | None = Field(
        default=None, description="By default, or as `all` or `*`, it holds for everything."
    )
    detail: Text = Field(default="", max_length=500, description="A note on why.")

    async def add(self, client: str, runtime: Services) -> SuppressionView:
        contact = Contact.model_construct(type=self.type, value=self.value)
        clean_contact(contact, runtime.channels)
        category = None if _EVERYTHING.fullmatch(self.category or "") else self.category
        return await runtime.suppressions.add(
            client, contact, SuppressionReason.MANUAL, category, self.detail
        )


async def explain_no_match(client: str | None, search: ContactSearch, runtime: Services) -> None:
    """Raises if an empty answer would pass for "not suppressed" when the question was at fault."""
    if client:
        await runtime.keys.require_client(client)
    if search.fault:
        raise InvalidInputError.of("contact", search.fault)
