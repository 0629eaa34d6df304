"""A process's sockets and memory, as clients and flows share them."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.delivery.policies import WaitCause
from shared.delivery.throttling import line
from shared.delivery.throttling.capacity import CAPACITY, Capacity, Rendering
from shared.features.notifications.contents import Shared
from shared.features.notifications.prepare import Preparation
from shared.lifecycle.flow import Priority, Source, new_flow
from shared.lifecycle.records import INLINE_TRY
from shared.model.broadcast import BroadcastState
from shared.model.keys import new_key
from shared.model.notification import Notification
from tests.support.waiting import run

UNITS = 3000
LARGE = 1_000_000
#: So many large ones of one flow fit.
FITTING = 20


def call(client, topic="", size=100, is_answering=False):
    flow = new_flow(client, Priority.DEFAULT_LANE, "default", Source.ARRAY, topic)
    notification = SimpleNamespace(attachment_bytes=0, sensitive=None)
    claim = SimpleNamespace(
        client=client,
        flow=flow,
        size=size,
        notification=notification,
        try_number=0,
        number=1,
        has_had_room=False,
    )
    return SimpleNamespace(claim=claim, is_answering=is_answering, units=0)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 11 * 2**20), st.booleans()), max_size=40))
def test_whatever_one_client_sends_another_has_room_and_all_of_it_comes_back(sent):
    async def check():
        capacity, calls = Capacity(UNITS), [call("shop", *each) for each in sent]
        waits = [await capacity.reserve(each) for each in calls]
        assert waits[:1] in ([], [None])
        assert sum(each.units for each in calls) <= 0.8 * UNITS
        calls.append(call("billing"))
        assert await capacity.reserve(calls[-1]) is None
        for each in calls:
            capacity.release(each, was_made=False)
        assert [await capacity.reserve(call("crm")) for _ in range(UNITS)].count(None) == UNITS * 2 // 3

    run(check())


def ask(capacity, count):
    """Large renderings of one flow, each with the task in which it asks for room."""
    rooms = [Rendering(call("shop").claim, LARGE) for _ in range(count)]
    return [(room, asyncio.create_task(capacity.reserve(room), eager_start=True)) for room in rooms]


async def finish(capacity, asked):
    for room, task in asked:
        assert await task is None
        capacity.release(room, was_made=True)


async def test_large_ones_wait_in_order_and_within_the_bound_while_others_pass():
    capacity = Capacity(UNITS)
    asked = ask(capacity, 100)
    assert await capacity.reserve(call("shop", "receipts")) is None
    for done in range(50):
        assert [bool(room.units) for room, _ in asked].index(False) == done + FITTING
        await finish(capacity, [asked[done]])
    await finish(capacity, asked[50:])


@pytest.mark.parametrize(
    "claimed", [{"size": LARGE}, {"try_number": INLINE_TRY}], ids=["holds memory", "is inline"]
)
async def test_some_do_not_wait(claimed):
    capacity = Capacity(UNITS)
    ask(capacity, FITTING)
    vars((room := Rendering(call("shop").claim, LARGE)).claim).update(claimed)
    assert asyncio.create_task(capacity.reserve(room), eager_start=True).result().waits_for == CAPACITY


async def test_one_that_has_been_rendered_goes_before_the_line():
    capacity = Capacity(UNITS)
    first, second, *others = ask(capacity, FITTING + 2)
    await finish(capacity, [first])
    planned = call("shop", size=LARGE)
    planned.claim.has_had_room = first[0].claim.has_had_room
    sending = asyncio.create_task(capacity.reserve(planned), eager_start=True)
    await finish(capacity, [second])
    assert await sending is None
    assert not others[-1][0].units
    await finish(capacity, others)


@pytest.mark.parametrize(
    ("served", "calls_of_others", "kept"), [(0, 0, line.MIN_PLACES), (10, 0, 50), (10, 10, 10)]
)
async def test_a_line_keeps_only_what_it_will_soon_get_through(served, calls_of_others, kept):
    capacity = Capacity(UNITS)
    asked = ask(capacity, 200)
    await finish(capacity, asked[:served])
    for other in [call("billing") for _ in range(calls_of_others)]:
        await capacity.reserve(other)
        capacity.release(other, was_made=True)
    waits = await asyncio.gather(*(task for _, task in asked[FITTING + served + kept :]))
    assert {wait.waits_for for wait in waits} == {CAPACITY}
    [(room, late)] = ask(capacity, 1)
    assert late.result().waits_for == CAPACITY
    assert capacity.releasable(room.claim.flow) == 0
    await finish(capacity, asked[served : FITTING + served + kept])


async def test_one_that_gives_up_or_is_cancelled_leaves_the_line(monkeypatch):
    monkeypatch.setattr(line, "MAX_WAIT_SECONDS", 0)
    capacity = Capacity(UNITS)
    *fitting, (first, cancelled), (second, late) = ask(capacity, FITTING + 2)
    cancelled.cancel()
    assert (await late).waits_for == CAPACITY
    await finish(capacity, fitting)
    assert (first.units, second.units) == (0, 0)


async def test_one_whose_broadcast_was_paused_while_it_waited_is_not_rendered():
    capacity, contents, templates = Capacity(UNITS), AsyncMock(), AsyncMock()
    fitting = ask(capacity, FITTING)
    claim = call("shop").claim
    claim.key, claim.notification = new_key(), Notification(contacts=[], broadcast="sale", template="offer")
    templates.pinned.return_value.body = bytes(LARGE)
    preparation = Preparation({}, contents, None, None, templates, capacity, None, None, "UTC")
    rendering = asyncio.create_task(preparation._render(claim, ["email"]), eager_start=True)
    assert not rendering.done()
    contents.of_broadcast.return_value = Shared(BroadcastState.PAUSED, {})
    await finish(capacity, fitting)
    assert (await rendering).cause is WaitCause.BROADCAST
    templates.render_pinned.assert_not_called()


async def test_a_process_that_stops_sends_those_in_line_away():
    capacity = Capacity(UNITS)
    asked = ask(capacity, FITTING + 3)
    capacity.empty_lines()
    waits = await asyncio.gather(*(task for _, task in asked[FITTING:]))
    assert [wait.waits_for for wait in waits] == [CAPACITY] * 3
