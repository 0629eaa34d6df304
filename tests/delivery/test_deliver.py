"""What one try decides, in process: which contacts it calls, and the transition with which it ends."""

from datetime import UTC, datetime, timedelta

import pytest

from shared.lifecycle.claims import ClaimRequest
from shared.model.messages import DeadReason
from tests.support.receiver import HOLD

FIRST, ANY, ALL = (f"send_to_{each}_available" for each in ("first", "any", "all"))
PAUSE = (429, {"Retry-After": "60"})


def state(transition):
    return f"{transition.status}/{transition.phase}"


@pytest.mark.parametrize(
    ("strategy", "replies", "calls", "expected"),
    [
        (FIRST, [200, 200], [1, 0], "sent/done"),
        (FIRST, [500, 410, 200, 200], [1, 1, 1, 0], "sent/done"),
        (FIRST, [500, 410], [1, 1], "retrying/ready"),
        (FIRST, [410, 410], [1, 1], "failed/done"),
        (FIRST, [500, PAUSE, 200], [1, 1, 0], "queued/parked"),
        (ANY, [500, 200], [1, 1], "sent/done"),
        (ANY, [PAUSE, 200], [1, 1], "sent/done"),
        (ANY, [PAUSE, 500], [1, 1], "queued/parked"),
        (ANY, [410, 500], [1, 1], "retrying/ready"),
        (ALL, [200, 200], [1, 1], "sent/done"),
        (ALL, [200, 500], [1, 1], "retrying/ready"),
        (ALL, [410, 500], [1, 1], "retrying/ready"),
        (ALL, [200, PAUSE], [1, 1], "queued/parked"),
        (ALL, [200, 410], [1, 1], "failed/done"),
    ],
)
async def test_a_try_calls_and_ends_as_its_strategy_says(
    in_process, new_receiver, strategy, replies, calls, expected
):
    tidings, receivers = await in_process(), [new_receiver(reply) for reply in replies]
    key = await tidings.accept(*(each.contact() for each in receivers), strategy=strategy)
    assert state(await tidings.deliver(key)) == expected
    assert [len(each.calls) for each in receivers] == calls


async def test_the_next_try_calls_only_the_contacts_that_may_still_work(in_process, new_receiver):
    tidings, receivers = await in_process(), [new_receiver(reply) for reply in (200, 410, 500)]
    key = await tidings.accept(*(each.contact() for each in receivers), strategy=ALL)
    await tidings.deliver(key)
    last = await tidings.deliver(key)
    assert (state(last), last.dead_reason) == ("failed/done", DeadReason.PERMANENT)
    assert await tidings.attempts(key) == [
        (0, 0, "sent"),
        (0, 1, "permanent"),
        (0, 2, "transient"),
        (1, 2, "sent"),
    ]


async def test_a_pause_parks_the_next_one_with_no_call_and_no_try(in_process, new_receiver):
    tidings, receiver = await in_process(), new_receiver(PAUSE)
    first, second = [await tidings.deliver(await tidings.accept(receiver.contact())) for _ in range(2)]
    assert (state(first), state(second), second.try_number) == ("queued/parked", "queued/parked", 0)
    assert (len(receiver.calls), second.due_in >= 59) == (1, True)


async def test_a_dead_address_is_not_called_again_but_only_for_that_client(in_process, new_receiver):
    tidings, receiver = await in_process(), new_receiver(410)
    states = [
        state(await tidings.deliver(await tidings.accept(receiver.contact(), client=client)))
        for client in ("shop", "shop", "billing")
    ]
    assert (states, len(receiver.calls)) == (["failed/done", "suppressed/done", "sent/done"], 2)


async def test_calls_with_an_unknown_outcome_never_outnumber_the_tries(in_process, new_receiver):
    tidings, receiver = await in_process(send_timeout="200ms", retry_delays="1h"), new_receiver(then=HOLD)
    key = await tidings.accept(receiver.contact())
    first, second = await tidings.deliver(key), await tidings.deliver(key)
    assert (state(first), state(second)) == ("retrying/ready", "failed/done")
    assert second.dead_reason is DeadReason.RETRIES_EXHAUSTED


async def test_no_call_begins_once_the_process_is_stopping(in_process, receiver):
    tidings = await in_process()
    tidings.runtime.delivery.stop()
    transition = await tidings.deliver(await tidings.accept(receiver.contact()))
    assert (state(transition), transition.due_in, receiver.calls) == ("queued/parked", 0, [])


@pytest.mark.parametrize("limit", ["deadline", "expires_by"])
async def test_no_call_begins_after_the_lease_or_the_expiry(in_process, receiver, limit):
    tidings = await in_process()
    expires_at = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    key = await tidings.accept(receiver.contact(), expiresAt=expires_at)
    claim = await tidings.runtime.claims.claim(ClaimRequest(key, 0, 0, 1))
    setattr(claim, limit, 0.0)
    assert (state(await tidings.runtime.delivery.deliver(claim)), receiver.calls) == ("queued/parked", [])
