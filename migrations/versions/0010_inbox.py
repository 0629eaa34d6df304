"""The in-app inbox."""

from alembic import op

revision = "0010"
down_revision = "0009"

NAME = 'text COLLATE "C"'

UPGRADE = f"""
CREATE TABLE inboxes (
    key {NAME} PRIMARY KEY, version bigint NOT NULL, last_number bigint NOT NULL, unread bigint NOT NULL
);
CREATE TABLE inbox_items (
    key uuid PRIMARY KEY, number bigint NOT NULL, at timestamptz NOT NULL DEFAULT now(),
    read boolean NOT NULL DEFAULT false, archived boolean NOT NULL DEFAULT false,
    inbox {NAME} NOT NULL, id {NAME} NOT NULL, category {NAME}, url text, subject text, message text NOT NULL
);
CREATE INDEX inbox_items_in_order ON inbox_items (inbox, archived, number)
"""


def upgrade() -> None:
    for statement in UPGRADE.split(";"):
        op.execute(statement)


def downgrade() -> None:
    op.execute("DROP TABLE inboxes, inbox_items")
