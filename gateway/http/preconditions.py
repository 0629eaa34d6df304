"""`If-Match` and `If-None-Match`, for a resource whose entity tag is its version number."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, Header

_IF_MATCH = 'The `ETag` that was read, such as `"3"`: act only if that is still the newest version.'
_IF_NONE_MATCH = "`*`: act only if it does not exist yet."

ETAG_HEADER: dict[str, Any] = {
    "headers": {"ETag": {"description": "The version, for `If-Match`.", "schema": {"type": "string"}}}
}


def etag(version: int) -> str:
    return f'"{version}"'


async def _precondition(
    if_match: Annotated[str | None, Header(alias="If-Match", description=_IF_MATCH)] = None,
    if_none_match: Annotated[str | None, Header(alias="If-None-Match", description=_IF_NONE_MATCH)] = None,
) -> Callable[[int | None], bool]:
    return lambda version: (
        (if_match is None or _matches(if_match, version)) and not _matches(if_none_match or "", version)
    )


def _matches(header: str, version: int | None) -> bool:
    """A shell drops the quotes, and a proxy that compresses makes a tag weak."""
    tags = {tag.strip().upper().removeprefix("W/").strip('"') for tag in header.split(",")}
    return version is not None and not tags.isdisjoint(("*", str(version)))


IfMatch = Annotated[Callable[[int | None], bool], Depends(_precondition)]
