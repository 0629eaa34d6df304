"""The real statements, in any order, on real PostgreSQL, against the table of transitions."""

import itertools
import random
from collections import Counter

import asyncpg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shared.db.database import Database
from shared.lifecycle.cancellation import Cancellation
from shared.lifecycle.claims import Denial
from shared.lifecycle.outbox import Postponement
from shared.lifecycle.records import Claim
from shared.lifecycle.replay import Replays
from shared.lifecycle.retries import Step
from shared.lifecycle.states import STATES, TRANSITIONS, UNFINISHED, Phase, State, Status
from shared.model.messages import DeadReason
from shared.settings import DatabaseSettings
from tests.support.rows import Rows, new_row
from tests.support.waiting import run

TRIES = 3
CAUSE_OF = {
    "sent": "send",
    "transient": "retry",
    "throttled": "wait",
    "permanent": "fail",
    "suppressed": "suppress",
    "reached": "escalate",
}
SNAPSHOT = """
SELECT s.*, (SELECT count(*) FROM dead_letters WHERE key = s.key) AS letters,
       (SELECT count(*) FROM callbacks WHERE key = s.key) AS callbacks
FROM states s WHERE key = $1
"""


class OneNotification:
    """Lists stand for the broker's queues and for the workers' claims. A message is (epoch, retry count)."""

    def __init__(self, rows, cancellation, seed):
        self.rows, self.cancellation, self.random = rows, cancellation, random.Random(seed)
        self.queued, self.rejected, self.unconfirmed, self.claims = [], [], [], []
        self.state, self.endings, self.tries_failed, self.causes = None, 0, [], []

    async def play(self, steps):
        await self.accept()
        for _ in range(steps):
            # Uniform weights would end most notifications before their second try.
            weights = {
                self.publish: 4,
                self.confirm: 4 * bool(self.unconfirmed),
                self.consume: 12 * bool(self.queued),
                self.finish: 10 * bool(self.claims),
                self.lose_the_connection: 2 * bool(self.claims),
                self.route: 10 * bool(self.rejected),
                self.pass_a_limit_of_the_queue: bool(self.queued),
                self.replay: 8 * self.row["letters"],
                self.end_unsent: 0.6,
                self.lose_the_queues_and_reconcile: 0.6,
            }
            await self.random.choices(list(weights), list(weights.values()))[0]()
            self.check_invariants()

    def check_invariants(self):
        row, phase = self.row, self.state.phase
        has_message = phase is Phase.READY and any(
            epoch == row["epoch"] for epoch, _ in self.queued + self.rejected
        )
        will_be_woken = row["due_at"] or has_message or row["cancel_requested"] or row["expires_at"]
        assert phase is Phase.DONE or will_be_woken
        assert (row["letters"], row["callbacks"]) == (self.state.status is Status.FAILED, self.endings)

    async def do(self, action, *causes):
        """Awaits it, and checks that any change of state is a transition with one of these causes."""
        result, before = await action, self.state
        causes += ("take a later step",)
        [self.row] = await self.rows.database.fetch(SNAPSHOT, self.key)
        self.state = State(Status(self.row["status"]), Phase(self.row["phase"]))
        if self.state != before:
            explaining = [cause for cause in causes if (before, self.state) in TRANSITIONS[cause]]
            assert explaining, f"{before} -> {self.state} is none of {causes}"
            assert self.row["previous_state"] == (before and str(before))
            self.causes += explaining
            self.endings += self.state.status not in (*UNFINISHED, before and before.status)
        return result

    def pop(self, items):
        return items.pop(self.random.randrange(len(items)))

    def sometimes(self):
        return self.random.random() < 0.3

    async def accept(self):
        row = new_row(scheduled=self.sometimes())._replace(callback_url="https://callbacks.example")
        self.key = row.key
        await self.rows.database.fetch("DELETE FROM states")
        if (await self.do(self.rows.acceptance.insert(row), "accept")).phase is Phase.READY:
            self.queued, self.unconfirmed = [(0, 0)], [0]

    async def publish(self):
        for message in await self.do(self.rows.publish(self.key), "publish", "expire lease"):
            self.queued.append((message.epoch, message.retry_count))
            self.unconfirmed.append(message.version)

    async def confirm(self):
        await self.do(self.rows.outbox.clear([(self.key, self.pop(self.unconfirmed))]))

    async def consume(self):
        epoch, count = message = self.pop(self.queued)
        self.queued += [message] * self.sometimes()
        claim = await self.do(self.rows.claim(self.key, count, epoch), "claim")
        if claim is Denial.BEHIND:
            self.rejected.append(message)
        elif isinstance(claim, Claim):
            assert (claim.epoch, claim.try_number) not in self.tries_failed
            assert claim.try_number < TRIES
            self.claims.append((claim, [message]))

    async def finish(self):
        (claim, in_hand), [outcome] = (
            self.pop(self.claims),
            self.random.choices(list(CAUSE_OF), (1, 8, 2, 2, 1, 2)),
        )
        if not await self.do(self.rows.finish(claim, outcome), CAUSE_OF[outcome], "send", "escalate"):
            self.queued += in_hand
        elif outcome == "transient":
            self.rejected += in_hand
            self.tries_failed.append((claim.epoch, claim.try_number))

    async def lose_the_connection(self):
        """Either way its message is delivered again. A worker that survives goes on, but cannot ack it."""
        claim, in_hand = self.pop(self.claims)
        self.queued += in_hand
        self.claims += [] if self.sometimes() else [(claim, [])]

    async def route(self):
        epoch, count = self.pop(self.rejected)
        step = Step(self.key, epoch, count + 1, "retry", 0.0, None, 3600.0 if self.sometimes() else None)
        if count + 1 >= TRIES:
            await self.do(self.rows.dead_letter(self.key, count, epoch), "fail")
        elif not await self.do(self.rows.retries.step(step), "wait"):
            self.queued.append((epoch, count + 1))

    async def pass_a_limit_of_the_queue(self):
        epoch, count = self.pop(self.queued)
        if self.sometimes():
            await self.do(self.rows.dead_letter(self.key, count, epoch, DeadReason.QUEUE_TTL), "fail")
        else:
            await self.do(self.rows.outbox.postpone(Postponement(self.key, epoch, 3600.0)), "wait")

    async def end_unsent(self):
        if self.sometimes():
            await self.do(self.cancellation.cancel(self.key), "cancel")
        elif self.sometimes():
            await self.do(self.cancellation.stop([self.key]), "cancel")
        else:
            await self.do(self.rows.database.fetch("UPDATE states SET expires_at = now()"))
        await self.do(self.cancellation.expire(10), "expire", "cancel", "fail")

    async def replay(self):
        [(letter,)] = await self.rows.database.fetch(
            "SELECT id::text FROM dead_letters WHERE key = $1", self.key
        )
        await self.do(Replays(self.rows.database).replay({letter: []}), "replay")

    async def lose_the_queues_and_reconcile(self):
        self.queued, self.rejected = [], []
        await self.do(self.rows.outbox.requeue_unfinished())


def test_in_any_order_of_steps_a_notification_follows_the_table_and_is_never_lost(migrated):
    async def open_stores():
        database = Database(DatabaseSettings(database_url=migrated.database_url))
        return Rows(database), Cancellation(database, 15.0)

    (rows, cancellation), causes = run(open_stores()), Counter()

    # Only the seed is drawn: Hypothesis favours short, alike runs, which seldom get to a later try.
    @settings(max_examples=100)
    @given(st.integers(min_value=0))
    def play(seed):
        notification = OneNotification(rows, cancellation, seed)
        run(notification.play(steps=25))
        causes.update(notification.causes)

    try:
        play()
    finally:
        run(rows.database.aclose())
    # The rest take a second row, and are in the tests of refusals, digests and escalation.
    others = {"revert a refusal", "join or leave a digest", "follow a digest", "withdraw"}
    assert causes.keys() == TRANSITIONS.keys() - others


async def test_postgresql_allows_exactly_the_states_and_transitions_of_the_table(rows, migrated):
    key, connection = await rows.add(), await asyncpg.connect(migrated.database_url)

    async def allows(previous, state):
        try:
            await connection.execute(
                "UPDATE states SET previous_state = $2, status = $3, phase = $4::text,"
                " due_at = CASE WHEN $4 <> 'done' THEN now() END WHERE key = $1",
                *(key, previous and str(previous), *state),
            )
        except asyncpg.CheckViolationError:
            return False
        return True

    try:
        pairs = [State(*pair) for pair in itertools.product(Status, Phase)]
        assert {state for state in pairs if await allows(None, state)} == STATES
        allowed = {edge for edge in itertools.product(STATES, STATES) if await allows(*edge)}
        assert allowed == {edge for edges in TRANSITIONS.values() for edge in edges if edge[0]}
        for phase in (Phase.CLAIMED, Phase.PARKED):
            with pytest.raises(asyncpg.CheckViolationError, match="due_at_fits_phase"):
                await connection.execute(
                    "UPDATE states SET previous_state = NULL, status = 'queued', phase = $1, due_at = NULL",
                    phase,
                )
    finally:
        await connection.close()
