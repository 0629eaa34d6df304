"""Interleavings that would lose or repeat a notification, played step by step against PostgreSQL."""

import asyncio
import random

import pytest

from shared.features.dead_letters.outbox import DeadLetterOutbox
from shared.lifecycle.acceptance import Acceptance
from shared.lifecycle.claims import Denial
from shared.lifecycle.records import Claim
from shared.model.errors import StoreDataError, StoreUnavailableError
from shared.model.messages import DeadReason
from tests.support.rows import FLOW, Rows, new_row


async def test_a_late_confirm_does_not_clear_a_newer_outbox_entry(rows):
    key = await rows.add()
    await rows.finish(await rows.claim(key), "throttled")
    await rows.outbox.clear([(key, 0)])
    [message] = await rows.publish(key)
    await rows.outbox.clear([(key, message.version)])
    assert await rows.publish(key) == []


async def test_a_message_behind_the_row_sends_nothing_but_is_passed_on(rows):
    key = await rows.add()
    await rows.finish(await rows.claim(key), "transient")
    assert await rows.claim(key, count=0) is Denial.BEHIND
    assert (await rows.claim(key, count=1)).try_number == 1


async def test_a_message_of_an_old_epoch_neither_sends_nor_kills_a_replay(rows):
    key = await rows.add()
    await rows.database.fetch("UPDATE states SET epoch = 1")
    assert await rows.claim(key, count=2) is Denial.STALE
    await rows.route(key, count=1)
    assert not await rows.dead_letter(key, count=2)
    assert (await rows.publish(key))[0].retry_count == 0
    assert isinstance(await rows.claim(key, epoch=1), Claim)


async def test_a_message_that_meets_a_claim_can_be_acked_since_the_row_outlives_the_holder(rows):
    key = await rows.add()
    await rows.outbox.clear([(key, 0)])
    await rows.claim(key)
    assert await rows.claim(key) is Denial.STALE
    assert len(await rows.publish(key)) == 1
    assert (await rows.claim(key)).crashes == 1


async def test_a_dead_letter_is_one_commit_that_leaves_an_outbox_entry_for_dlq(rows):
    key = await rows.add()
    assert [await rows.dead_letter(key), await rows.dead_letter(key)] == ["default", None]
    assert ((await rows.state(key))["status"], await rows.claim(key)) == ("failed", Denial.STALE)
    [(letter, message)] = await DeadLetterOutbox(rows.database).take(10)
    assert (letter.reason, message.key) == (DeadReason.RETRIES_EXHAUSTED, key)


@pytest.mark.parametrize("outcome", [None, "sent", "throttled"])
async def test_an_expired_message_does_not_kill_a_row_that_is_claimed_sent_or_parked(rows, outcome):
    key = await rows.add()
    claim = await rows.claim(key)
    if outcome:
        await rows.finish(claim, outcome)
    assert not await rows.dead_letter(key, reason=DeadReason.QUEUE_TTL)
    assert await rows.count("dead_letters") == 0


async def test_an_expired_message_does_not_kill_a_row_whose_retry_is_on_its_way(rows):
    key = await rows.add()
    await rows.finish(await rows.claim(key), "transient")
    await rows.route(key, count=0)
    assert not await rows.dead_letter(key, count=0, reason=DeadReason.QUEUE_TTL)


async def test_two_clients_may_use_one_id(rows):
    offered = [new_row("order-1", client) for client in ("a", "b", "a")]
    assert (await asyncio.gather(*map(rows.acceptance.insert, offered))).count(None) == 1
    assert await rows.count("states") == 2


async def test_a_message_whose_row_is_gone_is_stale(rows):
    key = new_row().key
    assert (await rows.claim(key), await rows.dead_letter(key)) == (Denial.STALE, None)


async def test_a_late_sent_wins_and_takes_back_the_dead_letter(rows):
    key = await rows.add()
    frozen = await rows.claim(key)
    await rows.publish(key)
    await rows.finish(await rows.claim(key), "permanent")
    assert await rows.finish(frozen, "sent")
    assert ((await rows.state(key))["status"], await rows.count("dead_letters")) == ("sent", 0)


@pytest.mark.parametrize("outcome", ["transient", "permanent", "throttled"])
async def test_any_other_late_outcome_is_only_audited(rows, outcome):
    key = await rows.add()
    frozen = await rows.claim(key)
    await rows.publish(key)
    current, deadline = await rows.claim(key), frozen.deadline
    await rows.claims.renew([frozen, current])
    assert frozen.deadline == deadline
    assert not await rows.finish(frozen, outcome)
    assert await rows.finish(current, "sent")
    assert (await rows.count("attempts"), await rows.count("dead_letters")) == (2, 0)


async def test_a_commit_that_is_repeated_because_its_answer_was_lost_changes_nothing(rows):
    key = await rows.add()
    claim = await rows.claim(key)
    assert [await rows.finish(claim, "transient") for _ in range(2)] == [True, False]
    assert (await rows.count("attempts"), await rows.claim(key)) == (1, Denial.BEHIND)


async def test_batches_in_opposite_orders_do_not_deadlock(rows):
    others = [Rows(rows.database) for _ in range(4)]
    for round_number in range(5):
        ids = [f"{round_number}-{number}" for number in range(300)]
        offered = [
            (Acceptance(rows.database), [new_row(each) for each in order]) for order in (ids, ids[::-1])
        ]
        stored = await asyncio.gather(*(intake.insert(row) for intake, batch in offered for row in batch))
        keys = [
            row.key for row, won in zip(offered[0][1] + offered[1][1], stored, strict=True) if won is not None
        ]
        shuffle = random.Random(round_number).sample
        claims = await asyncio.gather(
            *(other.claim(key) for other in others for key in shuffle(keys, len(keys)))
        )
        assert sorted(claim.key for claim in claims if isinstance(claim, Claim)) == sorted(keys)
        assert len(keys) == 300


async def test_of_two_messages_that_arrive_together_one_wins(rows):
    key = await rows.add()
    first, second = await asyncio.gather(rows.claim(key), rows.claim(key))
    assert (type(first), second) == (Claim, Denial.STALE)


async def test_an_item_that_the_database_refuses_fails_alone(rows):
    claims = [await rows.claim(await rows.add()) for _ in range(9)]
    commits = [
        rows.finish(claim, "sent", "\x00" if number == 4 else "") for number, claim in enumerate(claims)
    ]
    results = await asyncio.gather(*commits, return_exceptions=True)
    assert isinstance(results.pop(4), StoreDataError)
    assert results == [True] * 8


async def test_reconcile_sends_a_row_that_was_never_routed_to_the_router_and_not_to_a_provider(rows):
    key = await rows.add()
    await rows.finish(await rows.claim(key), "transient")
    assert await rows.outbox.requeue_unfinished() == 1
    [message] = await rows.outbox.take({FLOW: 10})
    assert await rows.claim(key, message.retry_count) is Denial.BEHIND


async def test_an_outage_lasts_until_the_first_answer_so_that_no_lease_is_revoked_at_once(database):
    with pytest.raises(StoreUnavailableError):
        await database.fetch("SELECT pg_sleep(1)", timeout=0.01)
    failed_at = database.last_outage
    await database.fetch("SELECT 1")
    back_at = database.last_outage
    await database.fetch("SELECT 1")
    assert failed_at < back_at == database.last_outage
