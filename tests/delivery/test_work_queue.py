"""How long a process lets a work queue grow."""

import math

import pytest

from shared.broker.admin import Depth
from shared.delivery.work_queue import QUEUE_TARGET, WorkQueue
from shared.lifecycle.flow import read_flow

NEWS, RESETS = read_flow("shop 1 default array:news"), read_flow("shop 1 default single:")


def filled(*flows, consumers=1, max_length=math.inf):
    queue = WorkQueue(max_length)
    queue.note_reading(Depth(0, consumers), 0)
    for number in range(queue.target):
        queue.note_admission(flows[number % len(flows)], 100)
    return queue


def test_only_the_flow_that_filled_a_queue_alone_may_burst_and_only_so_far():
    queue = filled(NEWS)
    assert not queue.may_burst(RESETS)
    while queue.may_burst(NEWS):
        queue.note_admission(NEWS, 100)
    assert queue.length == 10 * QUEUE_TARGET


@pytest.mark.parametrize(
    "queue", [filled(NEWS, RESETS), filled(NEWS, consumers=0), filled(NEWS, max_length=50)]
)
def test_there_is_no_burst_beside_another_flow_or_with_no_worker_or_past_the_length_limit(queue):
    assert not (queue.may_burst(NEWS) or queue.may_burst(RESETS))


def test_a_steady_flow_does_not_burst_into_a_queue_that_others_have_filled():
    queue = filled(RESETS)
    queue.note_reading(Depth(0, 1), queue.length)
    queue.note_admission(RESETS, 100)
    queue.note_reading(Depth(3000, 1), queue.length)
    assert (queue.is_overfull, queue.may_burst(RESETS)) == (True, False)


def test_it_holds_fewer_large_messages():
    queue = WorkQueue(math.inf)
    while queue.length < queue.target:
        queue.add(840_000)
    assert queue.length < 10
