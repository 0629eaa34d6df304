"""The format of each stored notification, and the evidence behind failures and suppressions."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

NAME = sa.Text(collation="C")
TIME = sa.DateTime(timezone=True)

# Only unfinished rows can be called again, so the rest of the audit trail is not rewritten.
MARK_UNKNOWN_OUTCOMES = """
UPDATE attempts SET may_have_arrived = true
WHERE key IN (SELECT key FROM states WHERE status IN ('queued', 'retrying'))
  AND outcome = 'transient' AND detail LIKE '%the outcome is unknown%'
"""


def upgrade() -> None:
    op.add_column("notifications", sa.Column("format", sa.SmallInteger(), server_default="1", nullable=False))
    op.add_column(
        "attempts", sa.Column("may_have_arrived", sa.Boolean(), server_default="false", nullable=False)
    )
    op.execute(MARK_UNKNOWN_OUTCOMES)
    op.add_column("states", sa.Column("destination", NAME))
    op.add_column("dead_letters", sa.Column("destination", NAME))
    op.add_column("channel_health", sa.Column("key", sa.Uuid()))
    op.drop_column("channel_health", "detail")
    op.create_table(
        "refusals",
        sa.Column("key", sa.Uuid(), nullable=False),
        sa.Column("claim", sa.Integer(), nullable=False),
        sa.Column("contact", sa.SmallInteger(), nullable=False),
        sa.Column("account", NAME, nullable=False),
        sa.Column("at", TIME, server_default=sa.func.now(), nullable=False),
        sa.Column("digest", sa.Uuid(), nullable=False),
        sa.Column("domain_digest", sa.Uuid(), nullable=False),
        sa.Column("in_run", sa.Boolean(), server_default="true", nullable=False),
        sa.Column("doubted", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("due_at", TIME),
        sa.PrimaryKeyConstraint("key", "claim", "contact", "account"),
    )
    op.create_index("refusals_by_run", "refusals", ["account", "in_run", "at"])
    op.create_index("refusals_by_digest", "refusals", ["digest"])
    op.create_index("refusals_due", "refusals", ["due_at"], postgresql_where=sa.text("due_at IS NOT NULL"))


def downgrade() -> None:
    op.drop_table("refusals")
    op.add_column("channel_health", sa.Column("detail", sa.Text()))
    op.drop_column("channel_health", "key")
    op.drop_column("dead_letters", "destination")
    op.drop_column("states", "destination")
    op.drop_column("attempts", "may_have_arrived")
    op.drop_column("notifications", "format")
