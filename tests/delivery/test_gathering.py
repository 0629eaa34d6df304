"""When new messages wait to be published together."""

import asyncio
from types import SimpleNamespace

import pytest

from shared.delivery.gathering import BUSY_FROM, INTERVAL, Gathering


@pytest.fixture
async def join(monkeypatch):
    """Makes so many requests at a time that is given in intervals, and returns what they wait for."""
    loop = SimpleNamespace(create_task=asyncio.create_task)
    with monkeypatch.context() as patch:
        patch.setattr(asyncio, "get_running_loop", lambda: loop)
        gathering = Gathering()

    def at(intervals, count=1):
        loop.time = lambda: intervals * INTERVAL
        return {gathering.join() for _ in range(count)}

    return at


async def test_nothing_waits_while_requests_are_few(join):
    assert join(0, BUSY_FROM - 1) == join(1.1, BUSY_FROM - 1) == join(2.2) == {None}


async def test_those_after_a_busy_interval_go_together_until_the_load_ends(join):
    assert join(0, BUSY_FROM) == {None}
    [first], [second] = join(1.1, BUSY_FROM), join(2.2, 2)
    assert first is not second
    await asyncio.gather(first, second)
    assert join(3.3) == {None}


async def test_one_that_comes_a_while_after_a_burst_does_not_wait(join):
    assert join(0, 10 * BUSY_FROM) == join(2.1) == {None}
