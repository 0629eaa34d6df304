"""Times of day in a person's zone, across midnight and changes of summer time. The host's zone plays no part."""

import re
import zoneinfo
from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta
from functools import cache
from zoneinfo import ZoneInfo

_TIME_OF_DAY = re.compile(r"([0-9]{1,2})(?:[:.h]([0-9]{2})(?::00)?)?\s*(?:([ap])\.?m\.?)?")


def parse_time_of_day(text: str) -> str:
    """As `22:00`, from that or from `22.00`, `22:00:00` or `10 pm`."""
    match = _TIME_OF_DAY.fullmatch(text.strip().lower())
    if match and (match[2] or match[3]):
        hour, minute = int(match[1]), int(match[2] or 0)
        if match[3] and 1 <= hour <= 12 and minute < 60:
            return f"{hour % 12 + 12 * (match[3] == 'p'):02}:{minute:02}"
        if not match[3] and minute < 60 and (hour, minute) <= (24, 0):
            return f"{hour % 24:02}:{minute:02}"
    raise ValueError("must be a time of day, such as 22:00")


def parse_zone(text: str) -> str:
    if zone := known_zones().get(text.strip().lower().replace(" ", "_")):
        return zone
    raise ValueError("must be an IANA time zone, such as Europe/Lisbon")


def next_occurrence(of: str, zone: str, after: datetime) -> datetime:
    """Once a day: of an hour that is repeated, only the first counts."""
    return min(moment for moment, _ in _occurrences(of, ZoneInfo(zone), after) if moment > after)


def end_of_period(start: str, end: str, zone: str, now: datetime) -> datetime | None:
    """None unless the local clock shows a time from `start` up to, but not including, `end`."""
    clock = f"{now.astimezone(ZoneInfo(zone)):%H:%M}"
    if not (start <= clock < end if start < end else clock >= start or clock < end):
        return None
    return min(moment for both in _occurrences(end, ZoneInfo(zone), now) for moment in both if moment > now)


def _occurrences(of: str, zone: ZoneInfo, near: datetime) -> Iterator[tuple[datetime, datetime]]:
    """For that day and the next, the first and the last moment at which the clock reaches this time."""
    for days in (0, 1):
        wall = datetime.combine(near.astimezone(zone).date() + timedelta(days), time.fromisoformat(of))
        first, last = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
        if last < first:
            # The clock skips this time, so it is reached by the jump.
            while last.astimezone(zone).replace(tzinfo=None) < wall:
                last += timedelta(minutes=1)
            first = last
        yield first, last


@cache
def known_zones() -> dict[str, str]:
    """By their names in lower case. The first call reads every zone's file."""
    return {name.lower(): name for name in zoneinfo.available_timezones() - {"localtime"}}
