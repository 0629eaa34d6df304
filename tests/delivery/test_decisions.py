import asyncio
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.broker.acks import Acks, Frame, Verdict
from shared.broker.topology import DEAD_QUEUE, Lane, queues_of
from shared.delivery.call import Call
from shared.delivery.strategy import decide
from shared.delivery.throttling.limiter import INITIAL_LIMIT, AdaptiveLimiter
from shared.delivery.throttling.saturation import AnswerCount
from shared.lifecycle.states import Status
from shared.model.notification import Strategy
from shared.model.outcome import Outcome
from shared.settings import BrokerSettings
from tests.support.rows import FLOW
from worker.consumers.routing import Retry, route

OF_A_CONTACT = [Status.QUEUED, Status.RETRYING, Status.SENT, Status.FAILED, Status.SUPPRESSED]
PROVIDER = SimpleNamespace(concurrency=500, max_concurrency=500)
SUCCESS = Call(Outcome.sent(), 0.001)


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


@given(st.sampled_from(Strategy), st.lists(st.sampled_from(OF_A_CONTACT), min_size=1, max_size=5))
def test_a_notification_ends_only_when_nothing_more_can_help(strategy, contacts):
    decision, sent = decide(strategy, contacts), contacts.count(Status.SENT)
    needed = len(contacts) - contacts.count(Status.SUPPRESSED) if strategy is Strategy.ALL else 1
    assert (decision is Status.SENT) == (sent >= max(1, needed))
    assert (decision is Status.SUPPRESSED) == (set(contacts) == {Status.SUPPRESSED})
    if decision is Status.FAILED:
        assert set(contacts) <= {Status.SENT, Status.FAILED, Status.SUPPRESSED}
    if decision is Status.RETRYING:
        assert Status.QUEUED not in contacts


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


async def test_a_limit_grows_with_success_and_shrinks_with_timeouts():
    limiter, held = AdaptiveLimiter(PROVIDER, 100, AnswerCount()), 0
    for _ in range(200):
        for _ in range(limiter.limit - held):
            held += await limiter.acquire(60, FLOW)
        limiter.learn_from(SUCCESS, FLOW, "a")
        limiter.release(FLOW)
        held -= 1
    assert limiter.limit == 100
    for _ in range(10):
        limiter.learn_from(Call(Outcome.unknown("no reply"), timed_out=True), FLOW, "a")
    assert limiter.limit == 1


async def test_a_limiter_hands_on_its_slots_and_is_congested_once_a_wait_has_timed_out():
    limiter = AdaptiveLimiter(PROVIDER, 100, AnswerCount())
    assert [await limiter.acquire(0, FLOW) for _ in range(INITIAL_LIMIT)] == [True] * INITIAL_LIMIT
    asyncio.get_running_loop().call_soon(limiter.release, FLOW)
    assert await limiter.acquire(60, FLOW)
    assert not limiter.is_congested
    assert not await limiter.acquire(0.01, FLOW)
    assert limiter.is_congested
    assert limiter.would_time_out(0.005, FLOW)


async def test_a_limiter_that_falls_idle_with_no_answer_still_releases_what_it_parked():
    limiter = AdaptiveLimiter(PROVIDER, 1, AnswerCount())
    assert (await limiter.acquire(0, FLOW), await limiter.acquire(0, FLOW)) == (True, False)
    assert limiter.end_period() == 0
    limiter.release(FLOW)
    assert limiter.end_period() == 1


@pytest.mark.parametrize(
    ("cpu_share", "answers_a_second", "others_for_each", "stays"),
    [(0.9, 2000, 0, True), (0.1, 2000, 0, False), (0.9, 20, 0, False), (0.9, 500, 3, False)],
)
async def test_a_call_waits_past_its_timeout_only_while_its_own_destination_saturates_the_cpu(
    monkeypatch, cpu_share, answers_a_second, others_for_each, stays
):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, process_time=lambda: clock.now * cpu_share)
    monkeypatch.setattr("shared.delivery.throttling.saturation.time", clock)
    all_answers = AnswerCount()
    limiter, other = AdaptiveLimiter(PROVIDER, 1, all_answers), AdaptiveLimiter(PROVIDER, 1, all_answers)
    await limiter.acquire(0, FLOW)
    for _ in range(answers_a_second):
        clock.now += 1 / answers_a_second
        for each in (limiter, *[other] * others_for_each):
            each.learn_from(SUCCESS, FLOW, "a")
    # Timers fire in order, so the slot comes after the timeout.
    waiting = asyncio.create_task(limiter.acquire(0.01, FLOW))
    await asyncio.sleep(0)
    asyncio.get_running_loop().call_later(0.015, limiter.release, FLOW)
    assert await waiting is stays
