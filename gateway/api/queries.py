"""Types for query and path parameters, which forgive the same variations as a body."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import Depends, Request
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator
from pydantic.alias_generators import to_camel

from shared.model.errors import InvalidInputError
from shared.model.fields import FieldNames, read_text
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


Services = Annotated[Runtime, Depends(_runtime)]
Text = Annotated[str, AfterValidator(_text)]
Cursor = Annotated[str, AfterValidator(_cursor)]
Moment = Annotated[datetime, BeforeValidator(lambda text: parse_moment(text, date_is_enough=True))]
AnyCase = BeforeValidator(lambda text: text.strip().lower())


class Filters(BaseModel):
    """A misspelt filter is refused: ignoring it would answer with far more than was asked for."""

    model_config = ConfigDict(alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _read_names(cls, given: dict[str, Any]) -> dict[str, Any]:
        return FieldNames(cls).read({name: value for name, value in given.items() if value != ""}, "")
