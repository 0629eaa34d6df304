"""Whether a process can do its job, and what is wrong even though it can."""

from collections.abc import Callable, Mapping
from typing import Literal

from pydantic import BaseModel

from shared.model.errors import SetupError, StoreUnavailableError
from shared.monitoring.conditions import MIN_FAILURES
from shared.store.database import Database
from shared.store.statistics import Statistics

#: Says what is wrong, or None.
Probe = Callable[[], str | None]


class Health(BaseModel):
    status: Literal["ok", "degraded", "unavailable"]
    checks: dict[str, str]

    @property
    def http_status(self) -> int:
        return 503 if self.status == "unavailable" else 200


async def check_health(
    database: Database, needed: Mapping[str, Probe], wanted: Mapping[str, Probe]
) -> Health:
    """Anyone may ask, so the answer names what is down and leaves the cause, with its host names, to the log."""
    try:
        await database.check_schema()
        channels = await Statistics(database).channel_health()
        database_is_up = True
    except (SetupError, StoreUnavailableError):
        channels, database_is_up = [], False
    vital = {"database": database_is_up, **{name: probe() is None for name, probe in needed.items()}}
    other = {name: probe() is None for name, probe in wanted.items()}
    for each in channels:
        refused = each.refused_ago is not None and not each.sent_since_refusal
        # A webhook has no provider: its failures are its receivers' own.
        if each.channel != "webhook":
            other[each.channel] = each.failures < MIN_FAILURES and not refused
    return Health(
        status="unavailable" if not all(vital.values()) else "ok" if all(other.values()) else "degraded",
        checks={name: "ok" if is_up else "down" for name, is_up in (vital | other).items()},
    )
