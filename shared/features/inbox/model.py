"""What the inbox's calls take and give."""

from datetime import datetime
from typing import Annotated, Self, TypedDict

from pydantic import Field, model_validator

from shared.model.filters import Filters, Limit, Text
from shared.model.views import Page, View

#: Higher than any item's number.
NEWEST = 2**62
NUMBER_PATTERN = "^[0-9]{0,18}$"


class InboxItem(TypedDict):
    """`id` is its notification's."""

    id: str
    at: datetime
    subject: str | None
    message: str
    url: str | None
    category: str | None
    read: bool
    archived: bool


Unread = Annotated[int, Field(description="How many items are neither read nor archived.")]


class ItemAndCount(InboxItem):
    unread: Unread


class InboxPage(Page[InboxItem]):
    unread: Unread


class ItemsChanged(View):
    changed: int
    unread: Unread


class InboxQuery(Filters):
    limit: Limit = 20
    cursor: Annotated[str, Field(pattern=NUMBER_PATTERN)] | None = None
    archived: bool = Field(default=False, description="List the archived items instead of the others.")


class ItemChange(Filters):
    changes_data = True

    read: bool | None = None
    archived: bool | None = None

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if self.read is None and self.archived is None:
            raise ValueError("Give `read`, `archived` or both")
        return self

    @property
    def means_seen(self) -> bool:
        return bool(self.read or self.archived)


class InboxChange(ItemChange):
    up_to: Text | None = Field(default=None, description="The id of the newest item to change.")
