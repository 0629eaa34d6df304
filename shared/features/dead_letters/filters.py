"""How a user chooses dead letters."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from shared.features.dead_letters.store import DeadLetterFilter
from shared.model.filters import AnyCase, Cursor, Filters, Limit, Moment, Name, Text, as_list
from shared.model.messages import DeadReason
from shared.net.urls import parse_url


def read_destination(text: str) -> str:
    """A longer URL is refused: its origin would match the dead letters of every other path too."""
    target = parse_url(text.removesuffix("…"))
    if target.text != f"{target.origin}/":
        raise ValueError(f"must be an origin, without a login, path or query, as in {target.origin}")
    return target.origin


class DeadLetterQuery(Filters):
    id: Annotated[list[Text], BeforeValidator(as_list)] = Field(
        default=[], max_length=1000, description="Of dead letters, notifications or messages."
    )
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

    def to_filter(self) -> DeadLetterFilter:
        return DeadLetterFilter(self.id, **self.model_dump(include=set(DeadLetterFilter._fields)))


class DeadLetterPageQuery(DeadLetterQuery):
    cursor: Cursor | None = None
    limit: Limit = 50
