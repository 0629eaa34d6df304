"""Each row's flow, by which the outbox is read in turns; and what circuit breakers need."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

# A row that can no longer be sent keeps the default.
SET_FLOWS = """
UPDATE states s SET flow = concat_ws(' ', n.client, s.priority, n.lane, 'single:' || coalesce(n.category, ''))
FROM notifications n WHERE n.key = s.key AND (s.phase <> 'done' OR s.status = 'failed')
"""
HAS_ENTRY, IS_PARKED = sa.text("due_at IS NOT NULL"), sa.text("phase = 'parked'")


def upgrade() -> None:
    flow = sa.Column(
        "flow", sa.Text(collation="C"), nullable=False, server_default="default 1 default single:"
    )
    op.add_column("states", flow)
    op.alter_column("states", "priority", server_default="1")
    op.drop_index("states_outbox")
    op.drop_index("states_waiting")
    op.execute(SET_FLOWS)
    op.create_index("states_outbox", "states", ["flow", "due_at"], postgresql_where=HAS_ENTRY)
    op.create_index("states_waiting", "states", ["waits_for", "flow", "key"], postgresql_where=IS_PARKED)
    op.add_column("attempts", sa.Column("is_probe", sa.Boolean(), nullable=False, server_default="false"))
    op.add_column("attempts", sa.Column("circuit", sa.Text(collation="C")))
    op.add_column(
        "pauses",
        sa.Column("changed_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now()),
    )


def downgrade() -> None:
    op.drop_column("pauses", "changed_at")
    op.execute("ALTER TABLE attempts DROP circuit, DROP is_probe")
    op.execute("ALTER TABLE states DROP flow, ALTER priority DROP DEFAULT")
    op.create_index("states_outbox", "states", ["priority", "due_at"], postgresql_where=HAS_ENTRY)
    op.create_index("states_waiting", "states", ["waits_for", "priority", "key"], postgresql_where=IS_PARKED)
