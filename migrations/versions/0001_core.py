"""Notifications, their state and outbox marks, the audit trail, dead letters and shared pacing."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0001"
down_revision = None

NAME = sa.Text(collation="C")
TIME = sa.DateTime(timezone=True)
NOW = sa.func.now()


def upgrade() -> None:
    op.create_table(
        "notifications",
        sa.Column("key", sa.Uuid(), nullable=False),
        sa.Column("client", NAME, nullable=False),
        sa.Column("id", NAME, nullable=False),
        sa.Column("correlation_id", NAME),
        sa.Column("lane", NAME, nullable=False),
        sa.Column("traceparent", sa.Text()),
        sa.Column("created_at", TIME, server_default=NOW, nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
        sa.UniqueConstraint("id", "client", name="notifications_by_id"),
    )
    op.create_index(
        "notifications_by_correlation",
        "notifications",
        ["correlation_id", "key"],
        postgresql_where=sa.text("correlation_id IS NOT NULL"),
    )
    op.create_table(
        "recipients",
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("key", sa.Uuid(), nullable=False),
        sa.PrimaryKeyConstraint("digest", "key"),
    )
    op.create_table(
        "states",
        sa.Column("key", sa.Uuid(), nullable=False),
        sa.Column("due_at", TIME),
        sa.Column("updated_at", TIME, server_default=NOW, nullable=False),
        sa.Column("retry_at", TIME),
        sa.Column("held_since", TIME),
        sa.Column("held_seconds", sa.Double(), server_default="0", nullable=False),
        sa.Column("version", sa.Integer(), server_default="0", nullable=False),
        sa.Column("epoch", sa.Integer(), server_default="0", nullable=False),
        sa.Column("try_number", sa.Integer(), nullable=False),
        sa.Column("retry_count", sa.Integer(), nullable=False),
        sa.Column("claims", sa.Integer(), nullable=False),
        sa.Column("crashes", sa.Integer(), server_default="0", nullable=False),
        sa.Column("priority", sa.SmallInteger(), nullable=False),
        sa.Column("status", NAME, nullable=False),
        sa.Column("phase", NAME, nullable=False),
        sa.Column("waits_for", NAME),
        sa.Column("channel", NAME),
        sa.Column("error", sa.Text()),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("states_by_status", "states", ["status", "key"])
    op.create_index("states_outbox", "states", ["due_at"], postgresql_where=sa.text("due_at IS NOT NULL"))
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
        sa.Column("reason", NAME, nullable=False),
        sa.Column("lane", NAME, nullable=False),
        sa.Column("channel", NAME),
        sa.Column("error", sa.Text()),
        sa.Column("retry_count", sa.Integer()),
        sa.Column("headers", JSONB, server_default="{}", nullable=False),
        sa.Column("message_id", NAME),
        sa.Column("body", sa.LargeBinary()),
        sa.Column("properties", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("dead_letters_by_key", "dead_letters", ["key"])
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


def downgrade() -> None:
    op.execute(
        "DROP TABLE notifications, recipients, states, attempts, events, dead_letters, pauses, rate_clocks"
    )
