"""Jobs that one process at a time should do. A lease, since a lock would not survive PgBouncer or a freeze."""

from shared.db.database import Database
from shared.model.keys import new_key

_HOLD = """
INSERT INTO leader_leases AS d (name, holder, until) VALUES ($1, $2, now() + $3::float8 * interval '1 second')
ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, until = excluded.until
WHERE d.holder = excluded.holder OR d.until < now()
RETURNING 1
"""

_RELEASE = "DELETE FROM leader_leases WHERE name = $1 AND holder = $2"


class LeaderLease:
    def __init__(self, database: Database, name: str, seconds: float) -> None:
        self._database = database
        self._name = name
        self._seconds = seconds
        self._holder = new_key()
        self.held_last_time = False

    async def hold(self) -> bool:
        """Takes or renews the duty, unless another process has it."""
        self.held_last_time = bool(await self._database.fetch(_HOLD, self._name, self._holder, self._seconds))
        return self.held_last_time

    async def release(self) -> None:
        await self._database.fetch(_RELEASE, self._name, self._holder)
