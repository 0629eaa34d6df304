"""Whether a process can do its job, and what is wrong even though it can."""

from collections.abc import Callable, Mapping
from typing import Literal

from pydantic import BaseModel

from shared.db.database import Database
from shared.delivery.statistics.store import ChannelHealth, Statistics
from shared.model.errors import SetupError, StoreUnavailableError
from shared.monitoring.conditions import is_failing
from shared.monitoring.write_check import check_writes
from shared.telemetry.logs import get_logger

log = get_logger("HealthCheck")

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
    essential: dict[str, str | None] = {"database": None}
    try:
        await database.check_schema()
        await check_writes(database)
        channels = await Statistics(database).channel_health()
    except (SetupError, StoreUnavailableError) as error:
        channels, essential["database"] = [], str(error)
    essential |= {name: probe() for name, probe in needed.items()}
    failures = essential | {name: probe() for name, probe in wanted.items()}
    failures |= {each.channel: _failure_of(each) for each in channels}
    if fault := not essential["database"] and database.failures.recent_fault():
        failures["statements"] = fault
    causes = {name: cause for name, cause in failures.items() if cause}
    health = Health(
        status="unavailable" if any(essential.values()) else "degraded" if causes else "ok",
        checks={name: "down" if cause else "ok" for name, cause in failures.items()},
    )
    (log.warning if causes else log.debug)("Readiness was checked", status=health.status, causes=causes)
    return health


def _failure_of(channel: ChannelHealth) -> str | None:
    if channel.refuses:
        return "the provider refuses our credentials or set-up"
    return f"{channel.failures} calls in a row have failed" if is_failing(channel) else None
