"""The outbox entries of dead letters: those that still have to be published to `dlq`, or to their work queue."""

from collections.abc import Sequence
from dataclasses import fields
from datetime import timedelta

import sqlalchemy as sa

from shared.db.batcher import MAX_BATCH_BYTES
from shared.db.database import Store
from shared.db.query import NOW, Query, among, lock_due
from shared.db.schema import dead_letters, notifications, states
from shared.lifecycle.outbox import PUBLISH_GRACE
from shared.model.messages import DeadLetter, DeadReason, QueueMessage

_d, _n = dead_letters.c, notifications.c
_FIELDS = [field.name for field in fields(DeadLetter) if field.name in _d]


def _take() -> sa.Select[*tuple[object, ...]]:
    stored_size = sa.select(sa.func.octet_length(_n.body)).where(_n.key == _d.key).scalar_subquery()
    size = sa.func.coalesce(sa.func.octet_length(_d.body), stored_size).label("size")
    locked = lock_due(dead_letters, size).cte("locked")
    bytes_before = sa.func.sum(locked.c.size).over(rows=(None, 0)) - locked.c.size
    sized = sa.select(locked.c.id, bytes_before.label("bytes_before")).subquery()
    update = dead_letters.update().values(due_at=NOW + timedelta(seconds=PUBLISH_GRACE), published_at=NOW)
    fitting = sa.select(sized.c.id).where(sized.c.bytes_before < MAX_BATCH_BYTES)
    taken = update.where(among(_d.id, fitting)).returning(*_d[*_FIELDS]).cte("taken")
    body = sa.func.convert_to(_n.body, "UTF8")
    stored = sa.select(states.c.epoch, _n.id, _n.correlation_id, _n.traceparent, body)
    row = stored.where(_n.key == taken.c.key, states.c.key == _n.key).limit(1).lateral()
    return sa.select(taken, row).outerjoin(row, sa.true()).order_by(taken.c.id)


def _clear() -> sa.Update:
    in_dlq, replayed, refused = (_d.id == sa.any_(sa.bindparam(n)) for n in ("in_dlq", "replayed", "refused"))
    locked = sa.select(_d.id).where(in_dlq, ~_d.replaying).with_for_update(key_share=True, skip_locked=True)
    deleted = dead_letters.delete().where(replayed).cte()
    relisted = dead_letters.update().where(refused).values(replaying=False, due_at=NOW).cte()
    return (
        dead_letters.update().where(among(_d.id, locked)).values(due_at=sa.null()).add_cte(deleted, relisted)
    )


_TAKE, _CLEAR = Query(_take()), Query(_clear())


class DeadLetterOutbox(Store):
    async def take(self, limit: int) -> list[tuple[DeadLetter, QueueMessage | None]]:
        """Each with its notification's message, if it has a notification."""
        due, rows = [], await self._database.run(_TAKE, limit=limit)
        for *own, epoch, id_, correlation_id, traceparent, body in rows:
            dead = DeadLetter(**dict(zip(_FIELDS, own, strict=True)))
            dead.reason = DeadReason(dead.reason)
            rest = (epoch, dead.retry_count or 0, dead.lane, id_, correlation_id, traceparent, body)
            due.append((dead, QueueMessage(dead.key, 0, *rest) if dead.key else None))
        return due

    async def clear(self, in_dlq: Sequence[str], replayed: Sequence[str], refused: Sequence[str]) -> None:
        """A replayed dead letter is gone once its work queue has it, and is listed again if that refuses it."""
        await self._database.run(_CLEAR, in_dlq=in_dlq, replayed=replayed, refused=refused)
