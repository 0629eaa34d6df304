"""CHECK constraints for the states and their transitions in place of triggers, and the usual names."""

from importlib import import_module

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

TABLES = {
    "recipients": "address_index",
    "duties": "leader_leases",
    "rate_clocks": "rate_buckets",
    "tallies": "statistics",
}
COLUMNS = [
    ("notifications", "digests", "address_hashes"),
    ("address_index", "digest", "address_hash"),
    ("suppressions", "digest", "address_hash"),
    ("refusals", "digest", "address_hash"),
    ("refusals", "domain_digest", "domain_hash"),
    ("client_keys", "digest", "key_hash"),
    ("states", "cancel_asked", "cancel_requested"),
    ("incidents", "told", "notified"),
]

NEXT_STATES = {
    "scheduled/parked": "queued/ready expired/done cancelled/done",
    "queued/ready": "queued/ready queued/claimed queued/parked retrying/ready"
    " sent/done failed/done expired/done cancelled/done",
    "queued/claimed": "queued/ready queued/parked retrying/ready sent/done failed/done suppressed/done",
    "queued/parked": "queued/ready retrying/ready sent/done failed/done expired/done cancelled/done",
    "retrying/ready": "retrying/ready retrying/claimed retrying/parked"
    " sent/done failed/done expired/done cancelled/done",
    "retrying/claimed": "retrying/ready retrying/parked sent/done failed/done suppressed/done",
    "retrying/parked": "retrying/ready sent/done failed/done expired/done cancelled/done",
    "sent/done": "",
    "failed/done": "queued/ready retrying/ready sent/done cancelled/done",
    "suppressed/done": "retrying/ready sent/done",
    "expired/done": "sent/done",
    "cancelled/done": "sent/done",
}
EDGES = [f"{old}>{new}" for old, following in NEXT_STATES.items() for new in following.split()]
CHECKS = {
    "known_state": f"status || '/' || phase = ANY('{{{','.join(NEXT_STATES)}}}')",
    "allowed_transition": f"previous_state || '>' || status || '/' || phase = ANY('{{{','.join(EDGES)}}}')",
    # Otherwise nothing would ever wake the row, or something would wake a finished one.
    "due_at_fits_phase": "CASE phase WHEN 'claimed' THEN due_at IS NOT NULL WHEN 'done' THEN due_at IS NULL"
    " WHEN 'parked' THEN due_at IS NOT NULL OR waits_for IS NOT NULL END",
}

# A cancel request used to overwrite the expiry.
RESTORE_EXPIRY = """
UPDATE states s
SET expires_at = (SELECT (body::jsonb ->> 'expiresAt')::timestamptz FROM notifications WHERE key = s.key)
WHERE expires_at = '-infinity'
"""


def upgrade() -> None:
    op.execute("DROP FUNCTION queue_callback CASCADE")
    for old, new in TABLES.items():
        op.rename_table(old, new)
        op.execute(f"ALTER INDEX {old}_pkey RENAME TO {new}_pkey")
    for table, old, new in COLUMNS:
        op.alter_column(table, old, new_column_name=new)
    op.drop_index("refusals_by_digest")
    op.execute(RESTORE_EXPIRY)
    op.add_column("states", sa.Column("previous_state", sa.Text(collation="C")))
    op.add_column(
        "states", sa.Column("contacts_reached", sa.Boolean(), server_default="false", nullable=False)
    )
    is_personal = sa.text("callback_url ~ '@|%(25)?40|[0-9]{7}'")
    op.create_index(
        "notifications_by_personal_callback", "notifications", ["key"], postgresql_where=is_personal
    )
    is_cancelling = sa.text("cancel_requested AND phase <> 'done'")
    op.create_index("states_cancelling", "states", ["updated_at"], postgresql_where=is_cancelling)
    for name, condition in CHECKS.items():
        # They hold for every write from now on. Checking old rows would lock the table for a whole scan.
        op.create_check_constraint(name, "states", condition, postgresql_not_valid=True)


def downgrade() -> None:
    op.execute(
        "ALTER TABLE states DROP previous_state, DROP CONSTRAINT known_state, DROP CONSTRAINT due_at_fits_phase"
    )
    op.drop_index("states_cancelling")
    op.execute("UPDATE states SET expires_at = '-infinity' WHERE cancel_requested")
    op.drop_column("states", "contacts_reached")
    op.drop_index("notifications_by_personal_callback")
    op.create_index("refusals_by_digest", "refusals", ["address_hash"])
    for table, old, new in COLUMNS:
        op.alter_column(table, new, new_column_name=old)
    for old, new in TABLES.items():
        op.rename_table(new, old)
        op.execute(f"ALTER INDEX {new}_pkey RENAME TO {old}_pkey")
    op.execute(import_module("migrations.versions.0001_core").QUEUE_CALLBACK)
    for name, event, condition in (
        ("born_finished", "INSERT", "true"),
        ("finished", "UPDATE OF status", "NEW.status <> OLD.status"),
    ):
        op.execute(
            f"CREATE TRIGGER {name} AFTER {event} ON states FOR EACH ROW"
            f" WHEN (NEW.calls_back AND NEW.phase = 'done' AND {condition}) EXECUTE FUNCTION queue_callback()"
        )
