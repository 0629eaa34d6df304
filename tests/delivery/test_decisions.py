import asyncio
import itertools
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.broker.acks import Acks, Frame, Verdict
from shared.broker.topology import DEAD_QUEUE, Lane, queues_of
from shared.delivery.strategy import Decision, decide
from shared.delivery.throttling.limiter import INITIAL_LIMIT, AdaptiveLimiter
from shared.lifecycle.progress import Reach
from shared.model.notification import Strategy
from shared.settings import BrokerSettings
from worker.consumers.routing import Retry, route


@given(
    st.permutations(range(1, 16)), st.lists(st.tuples(st.sampled_from(Verdict), st.booleans()), min_size=15)
)
def test_every_delivery_is_settled_once_with_its_own_verdict(order, choices):
    acks, unsettled, verdicts = Acks(), set(order), {}

    def send():
        for verdict, tag, multiple in acks.take()[0]:
            assert tag in unsettled
            for settled in [each for each in unsettled if each <= tag] if multiple else [tag]:
                assert verdicts[settled] is verdict
                unsettled.remove(settled)

    for tag in sorted(order):
        acks.begin(tag)
    for tag, (verdict, flush) in zip(order, choices, strict=False):
        verdicts[tag] = verdict
        acks.finish(tag, verdict)
        if flush:
            send()
    send()
    assert (unsettled, acks.has_unsent) == (set(), False)


def test_a_delivery_that_hangs_is_not_acked_and_holds_up_no_other():
    acks = Acks()
    for tag in (1, 2, 3, 4):
        acks.begin(tag)
    for tag in (1, 2, 4):
        acks.finish(tag, Verdict.ACK)
    assert [acks.take()[0] for _ in range(2)] == [
        [Frame(Verdict.ACK, 2, multiple=True)],
        [Frame(Verdict.ACK, 4)],
    ]


@given(st.sampled_from(Strategy), st.lists(st.sampled_from(Reach), min_size=1, max_size=5))
def test_a_notification_ends_only_when_nothing_more_can_help(strategy, contacts):
    decision, sent = decide(strategy, contacts), contacts.count(Reach.SENT)
    needed = len(contacts) - contacts.count(Reach.SUPPRESSED) if strategy is Strategy.ALL else 1
    assert (decision is Decision.SENT) == (sent >= max(1, needed))
    assert (decision is Decision.SUPPRESSED) == (set(contacts) == {Reach.SUPPRESSED})
    if decision is Decision.FAILED:
        assert set(contacts) <= {Reach.SENT, Reach.FAILED, Reach.SUPPRESSED}
    if decision is Decision.RETRY:
        assert Reach.PENDING not in contacts


@given(st.lists(st.floats(0.001, 1e6), max_size=6))
def test_a_message_climbs_each_delay_once_and_then_dies(delays):
    count, waited = 0, []
    while isinstance(step := route(count, "rejected", delays, has_row=True), Retry):
        count = step.number
        waited.append(step.delay)
    assert (waited, step.reason) == (delays, "retries-exhausted")


def test_no_queue_can_drop_a_message():
    for name, arguments in queues_of(BrokerSettings(amqp_url="amqp://host"), [Lane()]).items():
        assert arguments["x-queue-type"] == "quorum"
        assert (arguments["x-delivery-limit"] == 5) == (name == "notifications")
        if name != DEAD_QUEUE:
            assert (arguments["x-dead-letter-strategy"], arguments["x-overflow"]) == (
                "at-least-once",
                "reject-publish",
            )


async def test_a_gates_limit_grows_with_success_and_shrinks_with_timeouts():
    gate = AdaptiveLimiter(ceiling=100)
    for _ in range(200):
        while gate.try_enter():
            pass
        gate.answered(0.1, success=True)
        gate.leave()
    assert gate.limit == 100
    for _ in range(10):
        gate.overloaded()
    assert gate.limit == 1


async def test_a_gate_hands_on_its_places_and_turns_callers_away_once_one_has_waited_in_vain():
    gate = AdaptiveLimiter(ceiling=100)
    assert [gate.try_enter() for _ in range(INITIAL_LIMIT + 1)] == [True] * INITIAL_LIMIT + [False]
    asyncio.get_running_loop().call_soon(gate.leave)
    assert await gate.wait(60, 1)
    assert not gate.is_congested
    assert not await gate.wait(0.01, 1)
    assert gate.is_congested
    assert gate.is_hopeless(0.005, 1)


@pytest.mark.parametrize(
    ("cpu_share", "answers_a_second", "others_for_each", "stays"),
    [(0.9, 2000, 0, True), (0.1, 2000, 0, False), (0.9, 20, 0, False), (0.9, 500, 3, False)],
)
async def test_a_call_stays_in_a_line_only_if_it_moves_briskly_and_the_process_is_what_holds_it_up(
    monkeypatch, cpu_share, answers_a_second, others_for_each, stays
):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, process_time=lambda: clock.now * cpu_share)
    monkeypatch.setattr("shared.delivery.throttling.saturation.time", clock)
    serial_numbers = itertools.count()
    gate, other = AdaptiveLimiter(1, serial_numbers), AdaptiveLimiter(1, serial_numbers)
    gate.try_enter()
    for _ in range(answers_a_second):
        clock.now += 1 / answers_a_second
        for each in (gate, *[other] * others_for_each):
            each.answered(0.001, success=True)
    # Timers fire in order, so the place comes after the patience has run out.
    waiting = asyncio.create_task(gate.wait(0.01, 1))
    await asyncio.sleep(0)
    asyncio.get_running_loop().call_later(0.015, gate.leave)
    assert await waiting is stays
