"""Which dead letters a replay sends, and what a cancel does to them, step by step against PostgreSQL."""

import asyncio
import json
from unittest.mock import AsyncMock

import asyncpg
import pytest

from shared.features.dead_letters.replay import Replay
from shared.features.dead_letters.store import DeadLetterFilter, DeadLetterStore
from shared.features.notifications.cancel import Canceller
from shared.features.notifications.rows import address_hashes_of
from shared.features.suppressions.store import SuppressionStore
from shared.lifecycle.cancellation import Cancellation
from shared.lifecycle.claims import Commit
from shared.lifecycle.replay import Replays
from shared.model.keys import created_at, new_key
from shared.model.messages import DeadLetter, DeadReason
from shared.model.notification import Notification
from shared.model.suppression import Suppression
from shared.providers.registry import build_channels
from shared.settings import BrokerSettings, load
from tests.support.rows import attempt, new_row, transition

ALL, ANY = "send_to_all_available", "send_to_any_available"
A, B = "a@example.com", "b@example.com"


def message(*addresses, **fields):
    return {"contacts": [{"type": "email", "value": each} for each in addresses], "message": "Hi", **fields}


class DeadLetters:
    def __init__(self, rows, channels):
        self.rows, self.database, self.channels = rows, rows.database, channels
        self.broker = None

    async def add(self, *addresses, sent=(), row=None, **fields):
        """`sent` has the (contact, part, parts) of each call that worked."""
        notification = Notification(**message(*addresses, **fields))
        new = new_row()._replace(
            body=notification.to_json(),
            address_hashes=",".join(address_hashes_of(notification, self.channels)),
            category=notification.category,
        )
        await self.rows.acceptance.insert(new._replace(**row or {}))
        claim = await self.rows.claim(new.key)
        calls = [
            attempt(claim, "sent")._replace(contact=c, part=part, parts=parts) for c, part, parts in sent
        ]
        assert await self.rows.claims.commit(Commit(new.key, calls, transition(claim, "permanent")))
        return new.key

    async def add_rowless(self, body, reason=DeadReason.INVALID, lane="default"):
        encoded = body if isinstance(body, bytes) else json.dumps(body).encode()
        await self.rows.retries.dead_letter(DeadLetter(reason, lane, body=encoded))

    async def suppress(self, address, reason="dead-contact", category="", client="default", detail=""):
        address_hash = self.channels["email"].address_hash(address)
        entry = Suppression(new_key(), client, address_hash, category, "email", address, reason, detail)
        await SuppressionStore(self.database).add(entry)

    async def run(self, **options):
        return await Replay(self.database, self.channels, ["bulk"], self.broker, **options).run(
            DeadLetterFilter()
        )

    async def replay(self, lift=False):
        """Of the only dead letter: why it stayed, or else how many suppressions were lifted with it."""
        suppressions = await self.rows.count("suppressions")
        planned = await self.run(lift_suppressions=lift, dry_run=True)
        done = await self.run(lift_suppressions=lift)
        assert dict(planned) == dict(done) | {"dry_run": True}
        assert await self.rows.count("dead_letters WHERE NOT replaying") == done.skipped == 1 - done.count
        assert await self.rows.count("suppressions") == suppressions - done.lifted
        return done.skip_reasons[0].reason if done.skipped else done.lifted


@pytest.fixture
async def dead_letters(rows, monkeypatch):
    monkeypatch.setenv("TIDINGS_SMTP_URL", "smtp://127.0.0.1:1")
    monkeypatch.setenv("TIDINGS_EMAIL_FROM", "tidings@example.com")
    await rows.database.fetch("TRUNCATE suppressions")
    return DeadLetters(rows, build_channels(load))


@pytest.mark.parametrize("lift", [False, True])
@pytest.mark.parametrize(
    ("addresses", "fields", "entries", "plain", "lifting"),
    [
        ([A], {}, [], 0, 0),
        ([A], {}, [(A,)], "suppressed", 1),
        ([A], {}, [(A, "unsubscribed")], "opted-out", "opted-out"),
        ([A], {}, [(A, "manual")], "opted-out", "opted-out"),
        ([A], {}, [(A, "dead-contact", "", "default", "(Twilio error 21610)")], "opted-out", "opted-out"),
        ([A], {}, [(A, "dead-contact", "", "shop")], 0, 0),
        ([A], {}, [(A, "unsubscribed", "news")], 0, 0),
        ([A], {"category": "bills"}, [(A,), (A, "unsubscribed", "news")], "suppressed", 1),
        ([A], {"category": "news"}, [(A,), (A, "unsubscribed", "news")], "opted-out", "opted-out"),
        ([A], {"cc": [B]}, [(B,)], 0, 0),
        ([A], {"cc": [B]}, [(A,), (B,)], "suppressed", 1),
        ([A], {"sent": [(0, 0, 1)]}, [(A,)], 0, 0),
        ([A], {"sent": [(0, 0, 2)]}, [(A,)], "suppressed", 1),
        ([A], {"sent": [(0, 1, 1)]}, [(A,)], "suppressed", 1),
        ([A, B], {}, [(A,)], 0, 1),
        ([A, B], {}, [(A,), (B,)], "suppressed", 2),
        ([A, B], {}, [(A,), (B, "manual")], "suppressed", 1),
        ([A, B], {"strategy": ALL, "sent": [(0, 0, 1)]}, [(B,)], "suppressed", 1),
        ([A, B], {"strategy": ALL, "sent": [(0, 0, 1)]}, [(A,)], 0, 0),
        ([A, B], {"strategy": ANY, "sent": [(0, 0, 1)]}, [(B,)], 0, 0),
        ([A], {"row": {"lane": "bulk"}}, [], 0, 0),
        ([A], {"row": {"lane": "gone"}}, [(A,)], "unknown-lane", "unknown-lane"),
    ],
)
async def test_a_dead_letter_goes_only_if_a_contact_remains(
    dead_letters, lift, addresses, fields, entries, plain, lifting
):
    await dead_letters.add(*addresses, **fields)
    for entry in entries:
        await dead_letters.suppress(*entry)
    assert await dead_letters.replay(lift) == (lifting if lift else plain)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("UPDATE states SET expires_at = now()", "expired"),
        ("UPDATE states SET cancel_requested = true", "cancelled"),
        ("UPDATE notifications SET address_hashes = '{}'", "erased"),
        ("DELETE FROM notifications", "erased"),
        (
            "WITH d AS (UPDATE dead_letters SET reason = 'invalid') UPDATE notifications SET body = '{'",
            "invalid",
        ),
    ],
)
async def test_a_dead_letter_that_stays_lifts_nothing(dead_letters, change, reason):
    await dead_letters.add(A)
    await dead_letters.suppress(A)
    await dead_letters.database.fetch(change)
    assert await dead_letters.replay(lift=True) == reason


@pytest.mark.parametrize(
    ("body", "lane", "verdict"),
    [
        (message(B), "default", 0),
        (b"not JSON", "default", "invalid"),
        (b"", "default", "invalid"),
        (message("no address"), "default", "invalid"),
        (message(B, expiresAt="2020-01-01T00:00:00Z"), "default", "expired"),
        (message(A), "default", "suppressed"),
        (message(B), "gone", "unknown-lane"),
        (
            {"contacts": [{"type": "telegram", "value": "1"}], "message": "A worker may have a token"},
            "bulk",
            0,
        ),
    ],
)
async def test_a_message_without_a_row_is_judged_as_a_worker_would(
    dead_letters, migrated, body, lane, verdict
):
    await dead_letters.suppress(A)
    await dead_letters.add_rowless(body, lane=lane)
    assert await dead_letters.replay() == verdict


async def test_another_programs_dead_letter_stays_if_its_queue_is_gone(dead_letters, migrated):
    dead_letters.broker = BrokerSettings(amqp_url=migrated.settings["amqp_url"])
    await dead_letters.add_rowless(b"\x08\x01", DeadReason.RETRIES_EXHAUSTED, "billing")
    assert await dead_letters.replay() == "unknown-lane"


async def test_a_campaign_that_is_cancelled_during_a_replay_stays_and_is_counted(dead_letters, monkeypatch):
    key, commit = await dead_letters.add(A), Replays.replay
    await dead_letters.suppress(A)

    async def cancel_first(store, lifts):
        await Cancellation(dead_letters.database, 15.0).stop([key])
        return await commit(store, lifts)

    monkeypatch.setattr(Replays, "replay", cancel_first)
    done = await dead_letters.run(lift_suppressions=True)
    assert (done.count, done.lifted, [each.reason for each in done.skip_reasons]) == (0, 0, ["cancelled"])


async def test_one_that_expires_between_its_replay_and_its_send_is_a_dead_letter_again(dead_letters, rows):
    key, never_dead = await dead_letters.add(A), await rows.add()
    await dead_letters.replay()
    await dead_letters.database.fetch("UPDATE states SET expires_at = now()")
    assert await Cancellation(dead_letters.database, 15.0).expire(10) == 2
    assert [(await rows.state(each))["status"] for each in (key, never_dead)] == ["failed", "expired"]
    [dead_letter] = await DeadLetterStore(dead_letters.database).page(DeadLetterFilter(), None, 2)
    assert (dead_letter.key, "expired" in dead_letter.error) == (key, True)
    assert abs(created_at(dead_letter.id) - (await rows.state(key))["updated_at"]).total_seconds() < 0.002
    assert await dead_letters.replay() == "expired"


async def test_cancels_that_race_a_replay_leave_neither_a_dead_letter_nor_a_send(dead_letters, rows):
    keys = await asyncio.gather(*(dead_letters.add(A) for _ in range(60)))
    canceller = Canceller(dead_letters.database, 15.0, sweep := AsyncMock())
    cancels = [canceller.cancel("default", key) for key in keys]
    *_, replayed = await asyncio.gather(*cancels, dead_letters.run())
    assert sweep.await_count + replayed.count == await rows.count("states WHERE status = 'cancelled'") == 60
    assert await rows.count("dead_letters") == 0


async def test_a_cancel_discards_a_dead_letter_that_is_written_while_it_waits(rows, migrated):
    key = await rows.add()
    worker = await asyncpg.connect(migrated.database_url)
    async with worker.transaction():
        await worker.execute(
            "UPDATE states SET status = 'failed', phase = 'done', due_at = NULL, version = version + 1"
        )
        await worker.execute(
            "INSERT INTO dead_letters (id, key, reason, lane) VALUES ($1, $1, 'permanent', '')", key
        )
        cancel = asyncio.create_task(
            Canceller(rows.database, 15.0, sweep := AsyncMock()).cancel("default", key)
        )
        while not await rows.count("pg_locks WHERE NOT granted"):
            assert not cancel.done()
    await worker.close()
    await cancel
    sweep.assert_awaited_once()
    assert ((await rows.state(key))["status"], await rows.count("dead_letters")) == ("cancelled", 0)


@pytest.mark.parametrize(
    ("timeout", "revoked_ago", "is_open"), [("60s", 40, True), ("60s", 70, False), ("2s", 10, False)]
)
async def test_a_revoked_call_counts_as_open_for_the_send_timeout(rows, timeout, revoked_ago, is_open):
    await rows.claim(key := await rows.add())
    await rows.publish(key)
    await rows.database.fetch("UPDATE states SET updated_at = now() - $1 * interval '1 s'", revoked_ago)
    assert (await Cancellation(rows.database, float(timeout[:-1])).cancel(key)).claimed is is_open
