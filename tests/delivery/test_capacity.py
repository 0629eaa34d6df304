"""A process's sockets and memory, as clients and flows share them."""

from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from shared.delivery.throttling.capacity import Capacity
from shared.lifecycle.flow import Priority, Source, new_flow
from tests.support.waiting import run

UNITS = 3000


def call(client, topic="", size=100, is_answering=False):
    flow = new_flow(client, Priority.DEFAULT_LANE, "default", Source.ARRAY, topic)
    notification = SimpleNamespace(attachment_bytes=0)
    claim = SimpleNamespace(
        client=client, flow=flow, size=size, notification=notification, try_number=0, number=1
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
