"""The store's operations, one step at a time, so that a test can put them in any order."""

from datetime import UTC, datetime

from shared.lifecycle.acceptance import Acceptance, NewRow
from shared.lifecycle.claims import ClaimRequest, Claims, Commit
from shared.lifecycle.flow import read_flow
from shared.lifecycle.outbox import Outbox
from shared.lifecycle.records import Attempt, Transition
from shared.lifecycle.retries import Retries, Step
from shared.lifecycle.states import Phase, Status
from shared.model.keys import hash_address, new_key
from shared.model.messages import DeadLetter, DeadReason
from shared.model.notification import Notification

FLOW = read_flow("default 1 default single:")
BODY = Notification(id="n", contacts=[{"type": "email", "value": "a@example.com"}], message="Hi").to_json()


def new_row(notification_id=None, client="default", *, scheduled=False):
    key = new_key()
    return NewRow(
        key=key,
        client=client,
        id=notification_id or key,
        correlation_id=None,
        lane="default",
        traceparent=None,
        body=BODY,
        is_inline=False,
        flow=FLOW,
        try_number=0,
        due_in=3600.0,
        send_at=datetime(2100, 1, 1, tzinfo=UTC) if scheduled else None,
        address_hashes=hash_address("email", "a@example.com"),
    )


def attempt(claim, outcome, detail=""):
    now = datetime.now(UTC)
    return Attempt(
        claim.key,
        claim.number,
        0,
        0,
        1,
        claim.epoch,
        claim.try_number,
        now,
        "email",
        outcome,
        detail,
        None,
        1,
    )


def transition(claim, outcome):
    base = Transition(claim.key, claim.version, Status.SENT, Phase.DONE, claim.try_number)
    chosen = {
        "sent": base,
        "reached": base._replace(phase=Phase.PARKED, due_in=3600.0),
        "suppressed": base._replace(status=Status.SUPPRESSED),
        "transient": base._replace(
            status=Status.RETRYING, phase=Phase.READY, try_number=claim.try_number + 1, due_in=3600.0
        ),
        "throttled": base._replace(status=claim.status, phase=Phase.PARKED, due_in=3600.0),
        "permanent": base._replace(status=Status.FAILED, dead_reason=DeadReason.PERMANENT),
    }[outcome]
    # An escalation stays `sent`, whatever comes of a later step.
    if outcome == "reached" or claim.status is Status.SENT:
        return chosen._replace(status=Status.SENT, contacts_reached=True, dead_reason=None)
    return chosen


class Rows:
    def __init__(self, database):
        self.database = database
        self.acceptance, self.outbox, self.retries = Acceptance(database), Outbox(database), Retries(database)
        self.claims = Claims(database, lease=3600)

    async def add(self):
        row = new_row()
        assert await self.acceptance.insert(row) is not None
        return row.key

    async def state(self, key):
        return (await self.database.fetch("SELECT * FROM states WHERE key = $1", key))[0]

    async def count(self, table):
        return (await self.database.fetch(f"SELECT count(*) FROM {table}"))[0][0]

    def claim(self, key, count=0, epoch=0):
        return self.claims.claim(ClaimRequest(key, epoch, count, 100))

    def finish(self, claim, outcome, detail=""):
        return self.claims.commit(
            Commit(
                claim.key,
                [attempt(claim, outcome.replace("reached", "sent"), detail)],
                transition(claim, outcome),
            )
        )

    def route(self, key, count, epoch=0):
        return self.retries.step(Step(key, epoch, count + 1, f"retry-{count + 1}", 0.0, None))

    def dead_letter(self, key, count=0, epoch=0, reason=DeadReason.RETRIES_EXHAUSTED):
        return self.retries.dead_letter(
            DeadLetter(reason, "default", retry_count=count, key=key, epoch=epoch)
        )

    async def publish(self, key):
        """Lets the row's outbox entry fall due, and returns the messages that a worker would publish."""
        await self.database.fetch(
            "UPDATE states SET due_at = now() WHERE key = $1 AND due_at IS NOT NULL", key
        )
        return await self.outbox.take({FLOW: 100})
