"""Each callback's client, so that clients can take turns."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("callbacks", sa.Column("client", sa.Text(collation="C"), nullable=False, server_default=""))
    op.create_index("callbacks_by_client", "callbacks", ["client", "due_at"])


def downgrade() -> None:
    op.drop_column("callbacks", "client")
