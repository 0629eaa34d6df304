"""The real statements, in any order, on real PostgreSQL, against the table of transitions."""

import itertools

import asyncpg
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from shared.db.database import Database
from shared.lifecycle.cancellation import Cancellation
from shared.lifecycle.claims import Denial
from shared.lifecycle.outbox import Postponement
from shared.lifecycle.records import Claim
from shared.lifecycle.replay import Replays
from shared.lifecycle.retries import Step
from shared.lifecycle.states import STATES, TRANSITIONS, Phase, State, Status
from shared.model.messages import DeadReason
from shared.settings import DatabaseSettings
from tests.support.rows import Rows, new_row
from tests.support.waiting import run

TRIES = 3
ANY = st.integers(0, 3)
CAUSE_OF = {
    "sent": "send",
    "transient": "retry",
    "throttled": "wait",
    "permanent": "fail",
    "suppressed": "suppress",
}
SNAPSHOT = """
SELECT s.*, (SELECT count(*) FROM dead_letters WHERE key = s.key) AS letters,
       (SELECT count(*) FROM callbacks WHERE key = s.key) AS callbacks
FROM states s WHERE key = $1
"""


def pop(items, choice):
    return items.pop(choice % len(items))


class OneNotification(RuleBasedStateMachine):
    """Lists stand for the broker's queues and for the workers' claims. A message is (epoch, retry count)."""

    def __init__(self, rows, causes_seen):
        super().__init__()
        self.rows, self.causes_seen = rows, causes_seen
        self.cancellation = run(self._new_cancellation())
        self.queued, self.rejected, self.unconfirmed, self.claims = [], [], [], []
        self.state, self.endings, self.tries_failed = None, 0, []

    async def _new_cancellation(self):
        return Cancellation(self.rows.database, 15.0)

    def do(self, action, *causes):
        """Runs it, and checks that any change of state is a transition with one of these causes."""

        async def with_snapshot():
            result = await action()
            [self.row] = await self.rows.database.fetch(SNAPSHOT, self.key)
            return result

        result, before = run(with_snapshot()), self.state
        self.state = State(Status(self.row["status"]), Phase(self.row["phase"]))
        if self.state != before:
            explaining = [cause for cause in causes if (before, self.state) in TRANSITIONS[cause]]
            assert explaining, f"{before} -> {self.state} is none of {causes}"
            assert self.row["previous_state"] == (before and str(before))
            self.causes_seen.update(explaining)
            self.endings += self.state.phase is Phase.DONE
        return result

    def update(self, assignments):
        return self.rows.database.fetch(f"UPDATE states SET {assignments} WHERE key = $1", self.key)

    @initialize(is_scheduled=st.booleans())
    def accept(self, is_scheduled):
        row = new_row(scheduled=is_scheduled)._replace(callback_url="https://callbacks.example")
        self.key = row.key

        async def insert():
            await self.rows.database.fetch("DELETE FROM states")
            return await self.rows.acceptance.insert(row)

        if self.do(insert, "accept").phase is Phase.READY:
            self.queued, self.unconfirmed = [(0, 0)], [0]

    @rule()
    def publish(self):
        for message in self.do(lambda: self.rows.publish(self.key), "publish", "expire lease"):
            self.queued.append((message.epoch, message.retry_count))
            self.unconfirmed.append(message.version)

    @precondition(lambda self: self.unconfirmed)
    @rule(choice=ANY)
    def confirm(self, choice):
        self.do(lambda: self.rows.outbox.clear([(self.key, pop(self.unconfirmed, choice))]))

    @precondition(lambda self: self.queued)
    @rule(choice=ANY, is_duplicated=st.booleans())
    def consume(self, choice, is_duplicated):
        epoch, count = message = pop(self.queued, choice)
        self.queued += [message] * is_duplicated
        claim = self.do(lambda: self.rows.claim(self.key, count, epoch), "claim")
        if claim is Denial.BEHIND:
            self.rejected.append(message)
        elif isinstance(claim, Claim):
            assert (claim.epoch, claim.try_number) not in self.tries_failed
            self.claims.append((claim, [message]))

    @precondition(lambda self: self.claims)
    @rule(choice=ANY, outcome=st.sampled_from(["transient", *CAUSE_OF]))
    def finish(self, choice, outcome):
        claim, in_hand = pop(self.claims, choice)
        if not self.do(lambda: self.rows.finish(claim, outcome), CAUSE_OF[outcome]):
            self.queued += in_hand
        elif outcome == "transient":
            self.rejected += in_hand
            self.tries_failed.append((claim.epoch, claim.try_number))

    @precondition(lambda self: self.state.phase is not Phase.DONE)
    @rule(
        outcome=st.sampled_from(["transient"] * 4 + [*CAUSE_OF]),
        is_quick=st.booleans(),
        is_duplicated=st.booleans(),
    )
    def make_a_whole_try(self, outcome, is_quick, is_duplicated):
        """Single steps alone would seldom get as far as the later tries."""
        if not self.queued:
            self.publish()
        if self.queued:
            self.consume(-1, is_duplicated)
        if self.claims:
            self.finish(-1, outcome)
        if self.rejected:
            self.route(-1, is_quick)

    @precondition(lambda self: self.claims)
    @rule(choice=ANY, survives=st.booleans())
    def lose_the_connection(self, choice, survives):
        """Either way its message is delivered again. A worker that survives goes on, but cannot ack it."""
        claim, in_hand = pop(self.claims, choice)
        self.queued += in_hand
        self.claims += [(claim, [])] * survives

    @precondition(lambda self: self.rejected)
    @rule(choice=ANY, is_quick=st.booleans())
    def route(self, choice, is_quick):
        epoch, count = pop(self.rejected, choice)
        if count + 1 >= TRIES:
            self.do(lambda: self.rows.dead_letter(self.key, count, epoch), "fail")
            return
        step = Step(self.key, epoch, count + 1, "retry", 0.0, None, 3600.0 if is_quick else None)
        if not self.do(lambda: self.rows.retries.step(step), "wait"):
            self.queued.append((epoch, count + 1))

    @precondition(lambda self: self.queued)
    @rule(choice=ANY, limit=st.sampled_from(["delivery", "ttl"]))
    def pass_a_limit_of_the_queue(self, choice, limit):
        epoch, count = pop(self.queued, choice)
        if limit == "ttl":
            self.do(lambda: self.rows.dead_letter(self.key, count, epoch, DeadReason.QUEUE_TTL), "fail")
        else:
            self.do(lambda: self.rows.outbox.postpone(Postponement(self.key, epoch, 3600.0)), "wait")

    @precondition(lambda self: self.row["version"] > 3 or self.state.status is Status.SCHEDULED)
    @rule(how=st.sampled_from(["one", "campaign", "expiry"]))
    def end_unsent(self, how):
        if how == "expiry":
            self.do(lambda: self.update("expires_at = now()"))
        else:
            cancel = self.cancellation.cancel if how == "one" else lambda key: self.cancellation.stop([key])
            self.do(lambda: cancel(self.key), "cancel")
        self.do(lambda: self.cancellation.expire(10), "expire", "cancel", "fail")

    @precondition(lambda self: self.row["letters"])
    @rule()
    def replay(self):
        async def replay():
            [(letter,)] = await self.rows.database.fetch(
                "SELECT id::text FROM dead_letters WHERE key = $1", self.key
            )
            await Replays(self.rows.database).replay({letter: []})

        self.do(replay, "replay")

    @rule()
    def lose_the_queues_and_reconcile(self):
        self.queued, self.rejected = [], []
        self.do(self.rows.outbox.requeue_unfinished)

    @invariant()
    def something_will_wake_an_unfinished_row(self):
        row = self.row
        has_message = any(epoch == row["epoch"] for epoch, _ in self.queued + self.rejected)
        is_ending = row["cancel_requested"] or row["expires_at"]
        assert (
            self.state.phase is Phase.DONE
            or row["due_at"]
            or is_ending
            or (self.state.phase is Phase.READY and has_message)
        )

    @invariant()
    def no_try_is_spent_twice(self):
        assert len(set(self.tries_failed)) == len(self.tries_failed)
        assert all(try_number < TRIES for _, try_number in self.tries_failed)

    @invariant()
    def a_failed_row_has_one_dead_letter_and_each_ending_one_callback(self):
        assert (self.row["letters"], self.row["callbacks"]) == (
            self.state.status is Status.FAILED,
            self.endings,
        )


def test_in_any_order_of_steps_a_notification_follows_the_table_and_is_never_lost(migrated):
    async def open_rows():
        return Rows(Database(DatabaseSettings(database_url=migrated.database_url)))

    rows, causes_seen = run(open_rows()), set()
    try:
        chosen = settings(max_examples=120, stateful_step_count=30)
        run_state_machine_as_test(lambda: OneNotification(rows, causes_seen), settings=chosen)
    finally:
        run(rows.database.aclose())
    # Refusals are taken back in tests/delivery/test_evidence.py.
    assert causes_seen == TRANSITIONS.keys() - {"take back a refusal"}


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
