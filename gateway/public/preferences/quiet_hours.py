"""A recipient's quiet hours and zone, as form fields."""

import re
from collections.abc import Mapping
from typing import Any

from shared.features.preferences.changes import Timing, read_timing
from shared.model.errors import InvalidInputError
from shared.model.local_time import known_zones
from shared.model.recipient import QuietHours, Recipient

_SUGGESTED = QuietHours("22:00", "08:00")
#: The other names are old aliases and fixed offsets.
_PLACE = re.compile(r"(Africa|America|Antarctica|Arctic|Asia|Atlantic|Australia|Europe|Indian|Pacific)/|UTC$")
#: Made at the start, as reading the zones' files would hold the event loop.
USUAL_ZONES = sorted(filter(_PLACE.match, known_zones().values()))


def fields_of(recipient: Recipient, entered: Mapping[str, str]) -> dict[str, Any]:
    """`entered` is a form that was refused, or is empty."""
    hours, zone = recipient.quiet_hours or _SUGGESTED, recipient.time_zone or ""
    return {
        "is_on": "quiet" in entered if entered else bool(recipient.quiet_hours),
        "start": entered.get("from", hours.start),
        "end": entered.get("until", hours.end),
        "zone": entered.get("zone", zone),
        "zones": USUAL_ZONES if not zone or zone in USUAL_ZONES else [zone, *USUAL_ZONES],
        "was_hours": entered.get("was:hours", f"{hours.start}-{hours.end}" if recipient.quiet_hours else ""),
        "was_zone": entered.get("was:zone", zone),
    }


def touched_timing(form: Mapping[str, str]) -> Timing:
    """Only what differs from what the form itself showed."""
    given = {}
    hours = f"{form.get('from', '')}-{form.get('until', '')}" if "quiet" in form else ""
    if "from" in form and hours != form.get("was:hours"):
        given["quietHours"] = hours
    if "zone" in form and form["zone"] != form.get("was:zone"):
        given["timeZone"] = form["zone"]
    timing = read_timing(given)
    if given.get("quietHours") and not timing["quiet_hours"]:
        raise InvalidInputError.of("quietHours", "are switched on, but have no times")
    return timing
