"""Points in time, as people write them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from shared.model.units import parse_duration

#: An unescaped `+` in a query string arrives as a space.
_OFFSET_AFTER_SPACE = re.compile(r"(?<=[0-9]{2}:[0-9]{2})((?::[0-9.,]+)?) +\+?([0-9]{2}:?[0-9]{2})$")
_UTC_BY_NAME = re.compile(r" *(Z|UTC|GMT)$")
_EXAMPLE = "2027-01-02T15:04:05Z"


def parse_moment(text: str, *, date_is_enough: bool = False, ago_is_enough: bool = False) -> datetime:
    """An ISO 8601 time with an offset. A bare date, where it is enough, is its first moment in UTC."""
    if ago_is_enough:
        with suppress(ValueError, OverflowError):
            return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
    clean = _UTC_BY_NAME.sub("Z", _OFFSET_AFTER_SPACE.sub(r"\1+\2", text.strip().upper()))
    try:
        if date_is_enough and len(clean) == len("2027-01-02"):
            return datetime.combine(date.fromisoformat(clean), datetime.min.time(), UTC)
        moment = datetime.fromisoformat(clean)
        if moment.tzinfo:
            return moment.astimezone(UTC)
    except ValueError, OverflowError:
        raise ValueError(f"is not an ISO 8601 time such as {_EXAMPLE}") from None
    raise ValueError(f"has no UTC offset, so it is ambiguous; end it with Z or +03:00, as in {_EXAMPLE}")
