"""Whether anything waits for a relay. One statement asks for all, since an idle worker does little else."""

from typing import NamedTuple

from shared.db.database import Database
from shared.lifecycle.records import Priority

# With `min`, which always takes an index. EXISTS may scan the table when it expects a match early.
_FIRST_MARKS = ", ".join(f"(SELECT min(due_at) FROM states WHERE priority = {each})" for each in Priority)
_DUE = f"""
SELECT least({_FIRST_MARKS}, (SELECT min(due_at) FROM dead_letters)) <= now() IS TRUE,
       least(
           (SELECT min(expires_at) FROM states WHERE phase <> 'done'), (SELECT min(due_at) FROM callbacks),
           (SELECT min(due_at) FROM refusals)
       ) <= now() IS TRUE,
       (SELECT min(waits_for) FROM states WHERE phase = 'parked') IS NOT NULL
"""


class Due(NamedTuple):
    marks: bool  # of notifications or dead letters
    endings: bool  # expiries, the callbacks of final statuses, and refusals to take back
    parked: bool  # behind a destination or a rate limit


async def what_is_due(database: Database) -> Due:
    [row] = await database.fetch(_DUE)
    return Due(*row)
