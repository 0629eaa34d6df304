"""Every table, and the trigger that queues callbacks."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

revision = "0001"
down_revision = None

NAME = sa.Text(collation="C")
TIME = sa.DateTime(timezone=True)
NOW = sa.func.now()

# A trigger, so that no way of ending a notification can forget its callback.
QUEUE_CALLBACK = """
CREATE FUNCTION queue_callback() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO callbacks (key, event, detail)
    VALUES (NEW.key, 'notification.' || NEW.status, jsonb_build_object('status', NEW.status));
    RETURN NULL;
END $$
"""

# The default, pglz, costs a millisecond for a long message. Not every build of PostgreSQL has lz4.
COMPRESS_QUICKLY = """
DO $$ BEGIN
    ALTER TABLE notifications ALTER COLUMN body SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$
"""


def upgrade() -> None:
    op.create_table(
        "notifications",
        sa.Column("key", sa.Uuid(), nullable=False),
        sa.Column("client", NAME, nullable=False),
        sa.Column("id", NAME, nullable=False),
        sa.Column("correlation_id", NAME),
        sa.Column("lane", NAME, nullable=False),
        sa.Column("traceparent", sa.Text()),
        sa.Column("category", NAME),
        sa.Column("callback_url", sa.Text()),
        sa.Column("digests", ARRAY(sa.Uuid()), nullable=False),
        sa.Column("created_at", TIME, server_default=NOW, nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
        sa.UniqueConstraint("id", "client", name="notifications_by_id"),
    )
    op.create_index("notifications_by_client", "notifications", ["client", "key"])
    op.create_index(
        "notifications_by_correlation",
        "notifications",
        ["correlation_id", "key"],
        postgresql_where=sa.text("correlation_id IS NOT NULL"),
    )
    op.create_table(
        "recipients",
        sa.Column("digest", sa.Uuid(), nullable=False),
        sa.Column("client", NAME, nullable=False),
        sa.Column("key", sa.Uuid(), nullable=False),
        sa.PrimaryKeyConstraint("digest", "client", "key"),
    )
    op.create_table(
        "states",
        sa.Column("key", sa.Uuid(), nullable=False),
        sa.Column("due_at", TIME),
        sa.Column("updated_at", TIME, server_default=NOW, nullable=False),
        sa.Column("retry_at", TIME),
        sa.Column("expires_at", TIME),
        sa.Column("held_since", TIME),
        sa.Column("held_seconds", sa.Double(), server_default="0", nullable=False),
        sa.Column("version", sa.Integer(), server_default="0", nullable=False),
        sa.Column("epoch", sa.Integer(), server_default="0", nullable=False),
        sa.Column("try_number", sa.Integer(), nullable=False),
        sa.Column("retry_count", sa.Integer(), nullable=False),
        sa.Column("claims", sa.Integer(), nullable=False),
        sa.Column("crashes", sa.Integer(), server_default="0", nullable=False),
        sa.Column("priority", sa.SmallInteger(), nullable=False),
        sa.Column("quick_retries", sa.SmallInteger(), server_default="0", nullable=False),
        sa.Column("cancel_asked", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("calls_back", sa.Boolean(), nullable=False),
        sa.Column("status", NAME, nullable=False),
        sa.Column("phase", NAME, nullable=False),
        sa.Column("waits_for", NAME),
        sa.Column("channel", NAME),
        sa.Column("error", sa.Text()),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("states_by_status", "states", ["status", "key"])
    op.create_index(
        "states_expiring",
        "states",
        ["expires_at"],
        postgresql_where=sa.text("expires_at IS NOT NULL AND phase <> 'done'"),
    )
    op.create_index(
        "states_outbox", "states", ["priority", "due_at"], postgresql_where=sa.text("due_at IS NOT NULL")
    )
    op.create_index(
        "states_waiting",
        "states",
        ["waits_for", "priority", "key"],
        postgresql_where=sa.text("phase = 'parked'"),
    )
    op.create_table(
        "attempts",
        sa.Column("key", sa.Uuid(), nullable=False),
        sa.Column("claim", sa.Integer(), nullable=False),
        sa.Column("contact", sa.SmallInteger(), nullable=False),
        sa.Column("part", sa.SmallInteger(), nullable=False),
        sa.Column("parts", sa.SmallInteger(), nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("try_number", sa.Integer(), nullable=False),
        sa.Column("at", TIME, nullable=False),
        sa.Column("channel", NAME, nullable=False),
        sa.Column("outcome", NAME, nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("provider_id", sa.Text()),
        sa.Column("duration_ms", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("key", "claim", "contact", "part"),
    )
    op.create_table(
        "events",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("key", sa.Uuid()),
        sa.Column("at", TIME, server_default=NOW, nullable=False),
        sa.Column("kind", NAME, nullable=False),
        sa.Column("detail", JSONB, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("events_by_key", "events", ["key"])
    op.create_table(
        "dead_letters",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("key", sa.Uuid()),
        sa.Column("died_at", TIME, server_default=NOW, nullable=False),
        sa.Column("due_at", TIME, server_default=NOW),
        sa.Column("published_at", TIME),
        sa.Column("replaying", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("client", NAME),
        sa.Column("reason", NAME, nullable=False),
        sa.Column("lane", NAME, nullable=False),
        sa.Column("channel", NAME),
        sa.Column("error", sa.Text()),
        sa.Column(
            "cause",
            NAME,
            sa.Computed(
                "left(regexp_replace(coalesce(error, ''), '\\S+@\\S+|[-\\w]*\\d[-\\w]{5,}', '*', 'g'), 160)",
                persisted=True,
            ),
        ),
        sa.Column("retry_count", sa.Integer()),
        sa.Column("headers", JSONB, server_default="{}", nullable=False),
        sa.Column("message_id", NAME),
        sa.Column("body", sa.LargeBinary()),
        sa.Column("properties", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("dead_letters_by_key", "dead_letters", ["key"])
    op.create_index("dead_letters_by_message_id", "dead_letters", ["message_id"])
    op.create_index(
        "dead_letters_outbox", "dead_letters", ["due_at"], postgresql_where=sa.text("due_at IS NOT NULL")
    )
    op.create_table(
        "pauses",
        sa.Column("destination", NAME, nullable=False),
        sa.Column("until", TIME, nullable=False),
        sa.PrimaryKeyConstraint("destination"),
    )
    op.create_table(
        "rate_clocks",
        sa.Column("name", NAME, nullable=False),
        sa.Column("next_at", sa.Double(), nullable=False),
        sa.Column("spacing", sa.Double(), nullable=False),
        sa.Column("granted", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "attachments",
        sa.Column("key", sa.Uuid(), nullable=False),
        sa.Column("position", sa.SmallInteger(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("key", "position"),
    )
    op.create_table(
        "callbacks",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("key", sa.Uuid(), nullable=False),
        sa.Column("at", TIME, server_default=NOW, nullable=False),
        sa.Column("due_at", TIME, server_default=NOW, nullable=False),
        sa.Column("event", NAME, nullable=False),
        sa.Column("detail", JSONB, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("callbacks_by_key", "callbacks", ["key"])
    op.create_index("callbacks_outbox", "callbacks", ["due_at"])
    op.create_table(
        "suppressions",
        sa.Column("digest", sa.Uuid(), nullable=False),
        sa.Column("client", NAME, nullable=False),
        sa.Column("category", NAME, nullable=False),
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("channel", NAME, nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("reason", NAME, nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("digest", "client", "category"),
    )
    op.create_index("suppressions_by_client", "suppressions", ["client", "id"])
    op.create_index("suppressions_by_id", "suppressions", ["id"])
    op.create_table(
        "templates",
        sa.Column("client", NAME, nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("version", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("created_at", TIME, server_default=NOW, nullable=False),
        sa.Column("body", sa.Text()),
        sa.PrimaryKeyConstraint("client", "name", "version"),
    )
    op.create_table(
        "clients",
        sa.Column("name", NAME, nullable=False),
        sa.Column("created_at", TIME, server_default=NOW, nullable=False),
        sa.Column("rate", sa.Text()),
        sa.Column("callback_url", sa.Text()),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "client_keys",
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("client", NAME, nullable=False),
        sa.Column("valid_until", TIME),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "duties",
        sa.Column("name", NAME, nullable=False),
        sa.Column("holder", sa.Uuid(), nullable=False),
        sa.Column("until", TIME, nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "incidents",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("opened_at", TIME, server_default=NOW, nullable=False),
        sa.Column("ended_at", TIME),
        sa.Column("told", ARRAY(sa.Text()), server_default="{}", nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "incidents_open", "incidents", ["name"], unique=True, postgresql_where=sa.text("ended_at IS NULL")
    )
    op.create_table(
        "channel_health",
        sa.Column("channel", NAME, nullable=False),
        sa.Column("sent_at", TIME),
        sa.Column("refused_at", TIME),
        sa.Column("failing_since", TIME),
        sa.Column("failed_at", TIME),
        sa.Column("failures", sa.BigInteger(), nullable=False),
        sa.Column("detail", sa.Text()),
        sa.PrimaryKeyConstraint("channel"),
    )
    op.create_table(
        "tallies",
        sa.Column("minute", TIME, nullable=False),
        sa.Column("client", NAME, nullable=False),
        sa.Column("channel", NAME, nullable=False),
        sa.Column("outcome", NAME, nullable=False),
        sa.Column("under_ms", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.Column("total_ms", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("minute", "client", "channel", "outcome", "under_ms"),
    )
    op.execute(COMPRESS_QUICKLY)
    op.execute("ALTER TABLE attachments ALTER COLUMN content SET STORAGE EXTERNAL")
    # Every step leaves a dead entry at the front of the outbox's index, which the relay would have to read past.
    op.execute("ALTER TABLE states SET (autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = on)")
    op.execute(QUEUE_CALLBACK)
    op.execute(
        "CREATE TRIGGER born_finished AFTER INSERT ON states FOR EACH ROW"
        " WHEN (NEW.calls_back AND NEW.phase = 'done') EXECUTE FUNCTION queue_callback()"
    )
    op.execute(
        "CREATE TRIGGER finished AFTER UPDATE OF status ON states FOR EACH ROW"
        " WHEN (NEW.calls_back AND NEW.phase = 'done' AND NEW.status <> OLD.status)"
        " EXECUTE FUNCTION queue_callback()"
    )


def downgrade() -> None:
    for table in (
        "notifications",
        "recipients",
        "states",
        "attempts",
        "events",
        "dead_letters",
        "pauses",
        "rate_clocks",
        "attachments",
        "callbacks",
        "suppressions",
        "templates",
        "clients",
        "client_keys",
        "duties",
        "incidents",
        "channel_health",
        "tallies",
    ):
        op.drop_table(table)
    op.execute("DROP FUNCTION queue_callback")
