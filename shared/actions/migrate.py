"""Brings the database and the queues to what this version and these settings need."""

import asyncio

from shared.actions.reconcile import mark_everything
from shared.broker import rebuild
from shared.broker.admin import administer
from shared.settings import BrokerSettings, load
from shared.store.migrate import upgrade
from shared.store.schema import REVISION


def migrate_database() -> str:
    upgrade()
    return REVISION


def migrate_broker(*, may_rebuild: bool = False) -> list[str]:
    return asyncio.run(_migrate_broker(load(BrokerSettings), may_rebuild))


async def _migrate_broker(settings: BrokerSettings, may_rebuild: bool) -> list[str]:
    async with administer(settings, timeout=None if may_rebuild else 60) as admin:
        if may_rebuild:
            await rebuild.rebuild_changed(admin, after=mark_everything)
        else:
            await rebuild.require_none_unfinished(admin)
            await admin.require_no_differences()
        return await admin.declare_all()
