"""The `database-down` incident, in one process on the real broker."""

from contextlib import aclosing
from types import SimpleNamespace

from shared.broker.inspector import Inspector
from shared.model.errors import StoreUnavailableError
from shared.monitoring import outage
from shared.settings import BrokerSettings


async def test_an_outage_is_resolved_by_a_process_that_never_got_to_take_it_over(servers, monkeypatch):
    monkeypatch.setattr(outage, "FAILURE_LIFETIME", 0)
    settings, notices = BrokerSettings(amqp_url=servers.new_vhost()), []

    async def send(address_hash, state, *_):
        notices.append((address_hash, state))
        return True

    def process(inspector, debounce):
        return outage.DatabaseOutage(inspector, SimpleNamespace(held_last_time=False), {"a"}, send, debounce)

    down = StoreUnavailableError("PostgreSQL is down")
    async with aclosing(Inspector(settings)) as inspector:
        await process(inspector, 0).on_failure(down)
    async with aclosing(Inspector(settings)) as inspector:
        survivor = process(inspector, 60)
        await survivor.on_failure(down)
        survivor.debounce = 0
        await survivor.on_success()

        assert notices == [("a", "FIRING"), ("a", "RESOLVED")]
        assert not await inspector.has_flag("tidings.database-down.a")
