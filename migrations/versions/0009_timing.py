"""Digests, limits, quiet hours and escalation."""

from importlib import import_module

from alembic import op

revision = "0009"
down_revision = "0008"

BEFORE = import_module("migrations.versions.0004_lifecycle")

ESCALATING = "sent/ready sent/parked"
NEW_NEXT_STATES = {
    "scheduled/parked": "scheduled/claimed",
    "scheduled/claimed": "scheduled/parked sent/done failed/done suppressed/done expired/done cancelled/done",
    **{
        f"{status}/{phase}": ESCALATING
        for status in ("queued", "retrying")
        for phase in ("ready", "claimed", "parked")
    },
    "sent/ready": f"{ESCALATING} sent/claimed sent/done",
    "sent/claimed": f"{ESCALATING} sent/done",
    "sent/parked": "sent/ready sent/done",
    "sent/done": "cancelled/done",
}
STATES = [*BEFORE.NEXT_STATES | NEW_NEXT_STATES]
EDGES = BEFORE.EDGES + [
    f"{old}>{new}" for old, following in NEW_NEXT_STATES.items() for new in following.split()
]
CHECKS = {
    "known_state": f"status || '/' || phase = ANY('{{{','.join(STATES)}}}')",
    "allowed_transition": f"previous_state || '>' || status || '/' || phase = ANY('{{{','.join(EDGES)}}}')",
    # An item is woken by its digest.
    "due_at_fits_phase": f"status = 'scheduled' OR {BEFORE.CHECKS['due_at_fits_phase']}",
}

NAME = 'text COLLATE "C"'

# A digest can hold its items' claims for hours, and the search for what to expire would pass them each time.
INDEXES = """
DROP INDEX states_expiring, states_cancelling;
CREATE INDEX states_expiring ON states (expires_at) WHERE expires_at IS NOT NULL AND phase <> 'done' {0};
CREATE INDEX states_cancelling ON states (updated_at) WHERE cancel_requested AND phase <> 'done' {0};
"""

UPGRADE = f"""{INDEXES.format("AND phase <> 'claimed'")}
ALTER TABLE states ADD next_step_at timestamptz, ADD seen_at timestamptz;
CREATE INDEX states_escalating ON states (key) WHERE status = 'sent' AND phase <> 'done';
ALTER TABLE broadcasts ADD digest_series {NAME};
CREATE TABLE digest_items (
    key uuid PRIMARY KEY, digest uuid, joins_at timestamptz NOT NULL, due_at timestamptz,
    went_first boolean NOT NULL DEFAULT false, series {NAME} NOT NULL
);
CREATE INDEX digest_items_open ON digest_items (series, went_first, joins_at) WHERE digest IS NULL;
CREATE INDEX digest_items_due ON digest_items (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX digest_items_by_digest ON digest_items (digest, joins_at, key) WHERE digest IS NOT NULL;
CREATE TABLE limit_windows (
    name {NAME} PRIMARY KEY, ends_at timestamptz NOT NULL, keys uuid[] NOT NULL, times timestamptz[] NOT NULL
);
CREATE TABLE schedule_changes (
    recipient_key {NAME} PRIMARY KEY, due_at timestamptz NOT NULL DEFAULT now(), passes smallint NOT NULL DEFAULT 0
);
CREATE INDEX schedule_changes_due ON schedule_changes (due_at)
"""

# Escalations end, and items go by themselves.
DOWNGRADE = f"""{INDEXES.format("")}
UPDATE states SET phase = 'done', due_at = NULL, previous_state = NULL WHERE status = 'sent' AND phase <> 'done';
UPDATE states SET phase = 'parked', due_at = now(), previous_state = NULL WHERE status = 'scheduled' AND due_at IS NULL;
ALTER TABLE states DROP next_step_at, DROP seen_at;
DROP INDEX states_escalating;
ALTER TABLE broadcasts DROP digest_series;
DROP TABLE digest_items, limit_windows, schedule_changes
"""


def upgrade() -> None:
    _run(UPGRADE, CHECKS)


def downgrade() -> None:
    _run(DOWNGRADE, BEFORE.CHECKS)


def _run(statements: str, checks: dict[str, str]) -> None:
    for statement in statements.split(";"):
        op.execute(statement)
    for name, condition in checks.items():
        op.drop_constraint(name, "states")
        op.create_check_constraint(name, "states", condition, postgresql_not_valid=True)
