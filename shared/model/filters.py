"""Types for filters and small bodies, which forgive the same variations as a notification."""

from datetime import datetime
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from shared.model.errors import InvalidInputError
from shared.model.fields import FieldNames, read_text
from shared.model.keys import is_key
from shared.model.moments import parse_moment


def _text(value: str) -> str:
    try:
        return read_text(value, "").strip()
    except InvalidInputError as error:
        raise ValueError(str(error)) from None


def _cursor(value: str) -> str:
    if not is_key(value):
        raise ValueError("is not the `nextCursor` of an earlier page")
    return value


def as_list(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


Text = Annotated[str, AfterValidator(_text)]
Cursor = Annotated[str, AfterValidator(_cursor)]
Name = Annotated[Text, AfterValidator(str.lower)]
Limit = Annotated[int, Field(ge=1, le=200)]
Moment = Annotated[datetime, BeforeValidator(lambda text: parse_moment(str(text), date_is_enough=True))]
AnyCase = BeforeValidator(lambda text: str(text).strip().lower())
AnyContact = Annotated[Text | None, Field(description="An address, alone or as `email:user@example.com`.")]


class Filters(BaseModel):
    """A misspelt filter is refused: ignoring it would answer with far more than was asked for."""

    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True, extra="forbid")
    #: Then an empty filter, most often an unset variable, is refused too.
    changes_data: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _read_names(cls, given: Any) -> dict[str, Any]:
        fields = FieldNames(cls).read(given)
        for name, value in given.items() if cls.changes_data else ():
            if value in (None, [], [""]) or (isinstance(value, str) and not value.strip()):
                raise InvalidInputError.of(
                    name, "is empty; give it a value, or leave it out if that is meant"
                )
        return {name: value for name, value in fields.items() if value != ""}


class ClientFilters(Filters):
    """`client` is only accepted here. The gateway checks it against the key, and passes the result on."""

    client: str | None = Field(default=None, description="For the operator: act on this client's data.")
