"""What one process knows of PostgreSQL's failures. It logs each once, however often it recurs."""

import math
import time
from typing import NamedTuple

from shared.db.failures import ContentionError, UnwritableError, sqlstate
from shared.model.errors import StoreDataError, StoreFaultError, StoreUnavailableError
from shared.telemetry.logs import get_logger

_LOG_INTERVAL = 60.0
#: Longer than the pause before a statement is repeated.
_FAULT_LIFETIME = 30.0

log = get_logger("HealthCheck")


class _Fault(NamedTuple):
    at: float
    cause: str
    in_values: bool


class FailureTracker:
    def __init__(self) -> None:
        #: When a statement last failed in an outage, or first succeeded after one or after a fault.
        self.last_seen = -math.inf
        #: Why writes fail, and when that was last found out.
        self.write_failure: StoreUnavailableError | None = None
        self.writes_checked_at = -math.inf
        self.stops_leases = False
        self._connected = True
        self._faults: dict[str, _Fault] = {}
        self._logged_at: dict[tuple[str, str], float] = {}

    def failed(self, sql: str, failure: StoreUnavailableError, cause: BaseException | None = None) -> None:
        if isinstance(failure, ContentionError):
            log.warning("A statement met a conflict", cause=str(failure))
        elif isinstance(failure, StoreFaultError):
            self._note_fault(sql, failure, cause or failure)
        elif isinstance(failure, UnwritableError):
            self.note_writes(failure)
        else:
            self.last_seen = time.monotonic()
            if self._connected:
                log.error("Lost the database", cause=str(failure))
            self._connected = False

    def succeeded(self, sql: str, *, is_trial: bool) -> None:
        if not self._connected:
            log.info("The database is back")
            self.last_seen, self._connected = time.monotonic(), True
        if self._faults and not is_trial and (fault := self._faults.pop(sql, None)) and not fault.in_values:
            self.last_seen = time.monotonic()

    def recent_fault(self) -> str | None:
        """Of a statement that has not succeeded since."""
        since = time.monotonic() - _FAULT_LIFETIME
        self._faults = {sql: fault for sql, fault in self._faults.items() if fault.at > since}
        return next((fault.cause for fault in self._faults.values()), None)

    def note_writes(self, failure: StoreUnavailableError | None, *, stops_leases: bool = True) -> None:
        if failure and not self.write_failure:
            log.error("Writes to the database fail", cause=str(failure))
        elif self.write_failure and not failure:
            self._faults.clear()
            log.info("Writes to the database work again")
        self.write_failure, self.writes_checked_at = failure, time.monotonic()
        if self.stops_leases:
            self.last_seen = time.monotonic()
        self.stops_leases = bool(failure) and stops_leases

    def _note_fault(self, sql: str, fault: StoreFaultError, cause: BaseException) -> None:
        now, state = time.monotonic(), sqlstate(cause)
        self._faults[sql] = _Fault(now, str(fault), isinstance(fault, StoreDataError))
        if not self.write_failure:
            # It may be one that stops all work, so the last check no longer counts.
            self.writes_checked_at = -math.inf
        self._logged_at = {key: at for key, at in self._logged_at.items() if now - at < _LOG_INTERVAL}
        if (sql, state) not in self._logged_at:
            self._logged_at[sql, state] = now
            log.error(
                "A statement failed because of a bug or the database's set-up",
                cause=str(fault),
                sqlstate=state,
                statement=" ".join(sql.split())[:200],
                exc_info=cause,
            )
