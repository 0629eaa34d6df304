"""Brings the database and the queues to what this version and these settings need."""

import asyncio
from collections.abc import Sequence

from shared.broker import rebuild
from shared.broker.admin import administer
from shared.broker.topology import Lane, lanes_of
from shared.db.database import open_database
from shared.db.migrate import upgrade
from shared.db.schema import REVISION
from shared.lifecycle.outbox import Outbox
from shared.settings import BrokerSettings, load


def migrate_database() -> str:
    """Returns the revision, followed by the roles that have lost their access, if any have."""
    roles = upgrade()
    return f"{REVISION}; its tables are now closed to {', '.join(roles)}" if roles else REVISION


def migrate_broker(*, may_rebuild: bool = False, foreign_lanes: Sequence[str] = ()) -> list[str]:
    settings = load(BrokerSettings)
    lanes = list(dict.fromkeys([*lanes_of(settings), *map(Lane, foreign_lanes)]))
    return asyncio.run(_migrate_broker(settings, lanes, may_rebuild))


async def _migrate_broker(settings: BrokerSettings, lanes: Sequence[Lane], may_rebuild: bool) -> list[str]:
    async with administer(settings, lanes, timeout=None if may_rebuild else 60) as admin:
        if may_rebuild:
            await rebuild.rebuild_changed(admin, after=_requeue_unfinished)
        else:
            await rebuild.require_none_unfinished(admin)
            await admin.require_no_differences()
        return await admin.declare_all()


async def _requeue_unfinished() -> None:
    async with open_database() as database:
        await Outbox(database).requeue_unfinished()
