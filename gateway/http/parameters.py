"""Types for parameters and small bodies, which forgive the same variations as a notification."""

from datetime import datetime
from typing import Annotated, Any, ClassVar

from fastapi import Depends, Query, Request
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from shared.model.errors import InvalidInputError
from shared.model.fields import FieldNames, printable, read_text
from shared.model.keys import is_key
from shared.model.moments import parse_moment
from shared.runtime import Runtime


def _text(value: str) -> str:
    try:
        read_text(value, "")
    except InvalidInputError as error:
        raise ValueError(str(error)) from None
    return value.strip()


def _cursor(value: str) -> str:
    if not is_key(value):
        raise ValueError("is not the `nextCursor` of an earlier page")
    return value


async def _runtime(request: Request) -> Runtime:
    runtime: Runtime = request.app.state.runtime
    return runtime


async def _no_query(request: Request) -> None:
    for name in request.query_params:
        raise InvalidInputError.of(printable(name), "is no query parameter here; filters go in the JSON body")


async def _no_repeats(request: Request) -> None:
    for name, value in request.query_params.multi_items():
        if value != request.query_params[name]:
            raise InvalidInputError.of(printable(name), "is given twice, with different values")


#: Otherwise only the last value of a repeated parameter would count.
NO_REPEATS = Depends(_no_repeats)
#: A filter that was put in the wrong place must not be ignored by a call that changes data.
NO_QUERY = Depends(_no_query)
Services = Annotated[Runtime, Depends(_runtime)]
Text = Annotated[str, AfterValidator(_text)]
Cursor = Annotated[str, AfterValidator(_cursor)]
Name = Annotated[Text, AfterValidator(str.lower)]
Limit = Annotated[int, Field(ge=1, le=200)]
Moment = Annotated[datetime, BeforeValidator(lambda text: parse_moment(str(text), date_is_enough=True))]
AnyCase = BeforeValidator(lambda text: str(text).strip().lower())


class Filters(BaseModel):
    """A misspelt filter is refused: ignoring it would answer with far more than was asked for."""

    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True)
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
    """For a route that takes `Client`, which acts on this parameter."""

    client: str | None = Field(default=None, description="For the operator: act on this client's data.")


class _OnlyClient(ClientFilters):
    changes_data = True


async def _only_client(_: Annotated[_OnlyClient, Query()]) -> None:
    pass


#: For a call that changes data, and has no parameter but `client`.
ONLY_CLIENT = Depends(_only_client)
