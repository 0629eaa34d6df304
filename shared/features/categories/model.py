"""A category as it is given, and as it is shown."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from shared.features.categories.limits import MAX_LIMIT
from shared.model.errors import InvalidInputError
from shared.model.fields import read_line, read_name, read_with
from shared.model.filters import Filters, Text
from shared.model.local_time import parse_time_of_day
from shared.model.notification import Strategy
from shared.model.units import format_duration, parse_rate
from shared.model.values import MAX_DELAY, read_channels, read_delay, read_strategy
from shared.model.views import View


def _read_by(read: Callable[[Any, str], Any], field: str) -> BeforeValidator:
    return BeforeValidator(lambda raw: read(raw, field))


def _time_of_day(raw: Any, field: str) -> str:
    return read_with(parse_time_of_day, read_line(raw, field), field)


def _limit(raw: Any, field: str) -> str:
    rate = read_with(parse_rate, read_line(raw, field)[:30], field)
    if rate.calls > MAX_LIMIT or not 0.001 <= rate.seconds <= MAX_DELAY:
        raise InvalidInputError.of(
            field, f"may allow up to {MAX_LIMIT:,}, in up to {format_duration(MAX_DELAY)}"
        )
    return str(rate).replace("/1", "/") if format_duration(rate.seconds)[:-1] == "1" else str(rate)


class NewDigest(Filters):
    window: Annotated[str, _read_by(read_delay, "digest.window")] | None = Field(
        default=None, description="How long after its first item a digest is made, as `10m`."
    )
    at: Annotated[str, _read_by(_time_of_day, "digest.at")] | None = Field(
        default=None, description="In place of `window`: the recipient's local time, as `09:00`."
    )
    template: Annotated[str, _read_by(read_name, "digest.template")] | None = Field(
        default=None, description="It gets `count` and `items`. By default a plain list."
    )
    first_at_once: bool = Field(default=False, description="The item that opens a window goes by itself.")

    @model_validator(mode="after")
    def _has_one_time(self) -> Self:
        if bool(self.window) == bool(self.at):
            raise InvalidInputError.of("digest", "needs either `window` or `at`")
        return self


class NewCategory(Filters):
    name: Text | None = Field(default=None, description="If given, the one in the URL.")
    label: Annotated[Text, Field(max_length=200)] | None = Field(default=None, description="What people see.")
    description: Annotated[Text, Field(max_length=1000)] | None = None
    channels: Annotated[list[str], _read_by(read_channels, "channels")] | None = Field(
        default=None, description="Which of a recipient's to use, in order. By default all but `inbox`."
    )
    strategy: Annotated[Strategy, _read_by(read_strategy, "strategy")] | None = None
    escalate_after: Annotated[str, _read_by(read_delay, "escalateAfter")] | None = Field(
        default=None, description="With `send_until_seen`, the time between steps. By default `10m`."
    )
    sensitive: bool = Field(default=False, description="Its content is never shown, and is wiped once sent.")
    required: bool = Field(default=False, description="Nobody can switch it off.")
    opt_in: bool = Field(default=False, description="It goes only to recipients who have switched it on.")
    limit: Annotated[str, _read_by(_limit, "limit")] | None = Field(
        default=None, description="For each recipient, as `3/h`. The excess ends as `suppressed`."
    )
    digest: NewDigest | None = None


class DigestView(View):
    window: str | None
    at: str | None
    template: str | None
    first_at_once: bool


class CategoryView(View):
    name: str
    label: str | None
    description: str | None
    channels: list[str] | None
    strategy: Strategy | None
    escalate_after: str | None
    sensitive: bool
    required: bool
    opt_in: bool
    limit: str | None
    digest: DigestView | None
