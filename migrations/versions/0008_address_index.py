"""The index of recipients' addresses keeps no pending list, which every search by address had to read in full."""

from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.execute("ALTER INDEX recipients_by_address SET (fastupdate = off)")
    op.execute("SELECT gin_clean_pending_list('recipients_by_address')")


def downgrade() -> None:
    op.execute("ALTER INDEX recipients_by_address RESET (fastupdate)")
