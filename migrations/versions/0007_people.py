"""Recipients, categories, topics and broadcasts; content that is stored apart from its notification."""

from alembic import op

revision = "0007"
down_revision = "0006"

NAME = 'text COLLATE "C"'
NAMES = 'text[] COLLATE "C"'
NOW = "timestamptz NOT NULL DEFAULT now()"

UPGRADE = f"""
CREATE TABLE recipients (
    client {NAME}, id {NAME}, key {NAME} NOT NULL, version integer NOT NULL, created_at {NOW}, updated_at {NOW},
    address_hashes uuid[] NOT NULL, body text NOT NULL, PRIMARY KEY (client, id)
);
CREATE INDEX recipients_by_address ON recipients USING gin (address_hashes);
CREATE TABLE categories (client {NAME}, name {NAME}, body text NOT NULL, PRIMARY KEY (client, name));
CREATE TABLE topic_members (
    client {NAME}, topic {NAME}, recipient {NAME}, removed_at timestamptz DEFAULT 'infinity', added_at {NOW},
    PRIMARY KEY (client, topic, recipient, removed_at)
);
CREATE INDEX topic_members_by_recipient ON topic_members (recipient, client);
CREATE INDEX topic_members_removed ON topic_members (removed_at) WHERE removed_at < 'infinity';
CREATE TABLE broadcasts (
    key uuid PRIMARY KEY, client {NAME} NOT NULL, id {NAME} NOT NULL, state {NAME} NOT NULL,
    starts_at timestamptz NOT NULL, due_at timestamptz, expires_at timestamptz,
    topics {NAMES} NOT NULL, named {NAMES} NOT NULL,
    excluded {NAMES} NOT NULL, channels text[],
    last_recipient {NAME} NOT NULL DEFAULT '', expanded integer NOT NULL DEFAULT 0,
    is_expanded boolean NOT NULL DEFAULT false, total integer, final_counts jsonb,
    flow {NAME} NOT NULL, lane {NAME} NOT NULL, correlation_id {NAME}, category {NAME}, callback_url text,
    traceparent text, request_hash text NOT NULL, row_body text NOT NULL, body text NOT NULL,
    CONSTRAINT broadcasts_by_id UNIQUE (id, client)
);
CREATE INDEX broadcasts_by_client ON broadcasts (client, key);
CREATE INDEX broadcasts_due ON broadcasts (due_at) WHERE due_at IS NOT NULL;
CREATE TABLE sensitive_contents (key uuid PRIMARY KEY, expires_at timestamptz NOT NULL, body text NOT NULL);
CREATE INDEX sensitive_contents_expiring ON sensitive_contents (expires_at);
CREATE TABLE files (hash uuid PRIMARY KEY, uses bigint NOT NULL, content bytea NOT NULL);
CREATE INDEX files_unused ON files (hash) WHERE uses = 0;
ALTER TABLE attachments ADD file uuid, ALTER content DROP NOT NULL;
ALTER TABLE notifications ADD recipient {NAME};
CREATE INDEX notifications_by_recipient ON notifications (recipient, key) WHERE recipient IS NOT NULL
"""

DOWNGRADE = """
UPDATE attachments SET content = files.content FROM files WHERE hash = file;
ALTER TABLE attachments DROP file, ALTER content SET NOT NULL;
ALTER TABLE notifications DROP recipient;
DROP TABLE recipients, categories, topic_members, broadcasts, sensitive_contents, files
"""


def upgrade() -> None:
    for statement in UPGRADE.split(";"):
        op.execute(statement)


def downgrade() -> None:
    for statement in DOWNGRADE.split(";"):
        op.execute(statement)
