"""The order in which clients and their flows take turns."""

import math
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from shared.delivery.fairness import FairQueue, Rotation
from shared.lifecycle.flow import Priority, Source, Topics, new_flow, read_flow

FLOWS = st.builds(
    new_flow,
    st.sampled_from(["shop", "billing", "crm"]),
    st.sampled_from(Priority),
    st.just("default"),
    st.sampled_from(Source),
    st.sampled_from(["", "offers"]),
)


def flow(client, topic="", priority=Priority.DEFAULT_LANE):
    return new_flow(client, priority, "default", Source.ARRAY, topic)


@given(FLOWS)
def test_a_flow_is_read_as_it_was_stored(stored):
    read = read_flow.__wrapped__(str(stored))
    assert (read, read.client, read.priority, read.lane) == (
        stored,
        stored.client,
        stored.priority,
        "default",
    )


@given(st.lists(FLOWS, max_size=60), st.sets(st.integers(0, 59)))
def test_a_queue_gives_each_item_once_and_no_client_gets_two_turns_while_another_waits(flows, discarded):
    queue = FairQueue()
    for number, each in enumerate(flows):
        queue.push(each, number)
    for number in discarded & set(range(len(flows))):
        queue.discard(flows[number], number)
    waiting, turns = set(range(len(flows))) - discarded, Counter()
    while queue:
        number = queue.pop()
        client = flows[number].client
        own = [each for each in waiting if flows[each].client == client]
        assert flows[number].priority == min(flows[each].priority for each in own)
        assert number == min(each for each in own if flows[each] == flows[number])
        assert turns[client] == min(turns[flows[each].client] for each in waiting)
        turns[client] += 1
        waiting.remove(number)
    assert not waiting


@given(st.dictionaries(FLOWS, st.integers(1, 15) | st.just(math.inf), max_size=12), st.integers(0, 200))
def test_room_is_used_up_and_no_flow_gets_more_than_it_has(waiting, room):
    allotted = Rotation().allot(waiting, room)
    assert allotted.total() == min(room, sum(waiting.values()))
    assert all(count <= waiting[each] for each, count in allotted.items())


def test_a_client_gains_nothing_by_having_more_flows():
    many = [flow("shop", str(number)) for number in range(5)]
    allotted = Rotation().allot(dict.fromkeys([*many, flow("billing")], math.inf), 100)
    assert allotted == dict.fromkeys(many, 10) | {flow("billing"): 50}


def test_turns_go_round_when_there_is_room_for_one_at_a_time_and_a_newcomer_is_next():
    rotation, total = Rotation(), Counter()
    waiting = dict.fromkeys([flow("shop", "a"), flow("shop", "b"), flow("billing")], math.inf)
    for _ in range(40):
        total += rotation.allot(waiting, 1)
    assert list(map(total.get, waiting)) == [10, 10, 20]
    assert rotation.allot(waiting | {flow("crm"): 1}, 1) == {flow("crm"): 1}


def test_a_client_has_only_so_many_flows_and_keeps_those_that_it_had():
    topics = Topics()
    assert len({topics.bounded("shop", f"order-{number}") for number in range(5000)}) == 250
    assert [topics.bounded("shop", "order-1"), topics.bounded("crm", "order-999")] == ["order-1", "order-999"]
