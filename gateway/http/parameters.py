"""Checks on a request's query parameters, as dependencies."""

from typing import Annotated

from fastapi import Depends, Query, Request

from shared.model.errors import InvalidInputError
from shared.model.fields import printable
from shared.model.filters import ClientFilters, Limit, Text


class Paging(ClientFilters):
    """For a list in order of name."""

    cursor: Text | None = None
    limit: Limit = 200


async def _no_query(request: Request) -> None:
    for name in request.query_params:
        raise InvalidInputError.of(printable(name), "is no query parameter here; filters go in the JSON body")


async def _no_repeats(request: Request) -> None:
    for name, value in request.query_params.multi_items():
        if value != request.query_params[name]:
            raise InvalidInputError.of(printable(name), "is given twice, with different values")


class _OnlyClient(ClientFilters):
    changes_data = True


async def _only_client(_: Annotated[_OnlyClient, Query()]) -> None:
    pass


#: Otherwise only the last value of a repeated parameter would count.
NO_REPEATS = Depends(_no_repeats)
#: A filter that was put in the wrong place must not be ignored by a call that changes data.
NO_QUERY = Depends(_no_query)
#: For a call that changes data, and has no parameter but `client`.
ONLY_CLIENT = Depends(_only_client)
