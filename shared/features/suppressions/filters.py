"""How a user chooses or adds suppressions."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from shared.channels.pasted import clean_pasted
from shared.features.suppressions.store import SuppressionFilter
from shared.model.errors import InvalidInputError
from shared.model.fields import read_name
from shared.model.filters import AnyContact, ClientFilters, Cursor, Filters, Limit, Moment, Name, Text
from shared.model.notification import MAX_CONTACT_LENGTH
from shared.model.suppression import SuppressionReason
from shared.net.urls import clean_domain

EVERYTHING = re.compile(r"\*|everything|(?:all|any)(?:[ _-]categor(?:y|ies))?")

Category = Annotated[
    Name, AfterValidator(lambda name: name if EVERYTHING.fullmatch(name) else read_name(name, "category"))
]
Domain = Annotated[Text, AfterValidator(lambda text: text and clean_domain(clean_pasted(text)))]
Reason = Annotated[
    SuppressionReason, BeforeValidator(lambda text: re.sub("[ _]", "-", str(text).strip().lower()))
]


class SuppressionQuery(ClientFilters):
    id: Cursor | None = None
    contact: AnyContact = None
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

    def to_filter(self, client: str | None, address_hashes: Sequence[str] = ()) -> SuppressionFilter:
        # A notification's category may itself be named `all`, and its unsubscribes are stored under that name.
        name = self.category or None
        category = ("", name) if name and EVERYTHING.fullmatch(name) else name
        filters = self.model_dump(include={"id", "reason", "since", "until"})
        return SuppressionFilter(
            client, address_hashes=address_hashes, category=category, domain=self.domain or None, **filters
        )

    def to_lift(self, client: str | None, address_hashes: Sequence[str] = ()) -> SuppressionFilter:
        """People's own unsubscribes are included only when they are asked for."""
        if not (self.id or address_hashes or self.is_bulk):
            raise InvalidInputError.of(
                "contact", "is required, unless there is an `id`, `reason`, `domain`, `since` or `until`"
            )
        return self.to_filter(client, address_hashes)._replace(
            without_unsubscribes=self.is_bulk and not self.reason
        )


class SuppressionPageQuery(SuppressionQuery):
    cursor: Cursor | None = None
    limit: Limit = 50


class LiftSelection(SuppressionQuery):
    changes_data = True


class LiftQuery(LiftSelection):
    dry_run: bool = Field(default=False, description="Only count them.")


class NewSuppression(Filters):
    type: Name
    value: Text = Field(max_length=MAX_CONTACT_LENGTH)
    category: Category | None = Field(
        default=None, description="By default, or as `all` or `*`, it holds for everything."
    )
    detail: Text = Field(default="", max_length=500, description="A note on why.")
