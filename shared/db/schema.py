"""The tables. A test checks that the migrations build exactly this.

What never changes (`notifications`) is apart from what changes with every step (`states`), so that a step
rewrites a narrow row and few indexes. There are no foreign keys: one statement writes the related rows.
"""

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

REVISION = "0010"

metadata = sa.MetaData()

#: A callback URL with what may be an email address or a phone number, which erase must look at.
MAY_HOLD_AN_ADDRESS = "callback_url ~ '@|%(25)?40|[0-9]{7}'"

_Name = sa.Text(collation="C")
_Time = sa.DateTime(timezone=True)
_NOW = sa.func.now()

notifications = sa.Table(
    "notifications",
    metadata,
    sa.Column("key", sa.Uuid, primary_key=True),
    sa.Column("client", _Name, nullable=False),
    sa.Column("id", _Name, nullable=False),
    sa.Column("correlation_id", _Name),
    sa.Column("lane", _Name, nullable=False),
    sa.Column("traceparent", sa.Text),
    sa.Column("category", _Name),
    sa.Column("callback_url", sa.Text),
    sa.Column("address_hashes", ARRAY(sa.Uuid), nullable=False),
    sa.Column("created_at", _Time, nullable=False, server_default=_NOW),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("format", sa.SmallInteger, nullable=False, server_default="1"),  # of `body`
    sa.Column("recipient", _Name),
    sa.UniqueConstraint("id", "client", name="notifications_by_id"),
    sa.Index(
        "notifications_by_recipient", "recipient", "key", postgresql_where=sa.text("recipient IS NOT NULL")
    ),
    sa.Index("notifications_by_client", "client", "key"),
    sa.Index("notifications_by_personal_callback", "key", postgresql_where=sa.text(MAY_HOLD_AN_ADDRESS)),
    sa.Index(
        "notifications_by_correlation",
        "correlation_id",
        "key",
        postgresql_where=sa.text("correlation_id IS NOT NULL"),
    ),
)

address_index = sa.Table(
    "address_index",
    metadata,
    sa.Column("address_hash", sa.Uuid, primary_key=True),
    sa.Column("client", _Name, primary_key=True),
    sa.Column("key", sa.Uuid, primary_key=True),
)

states = sa.Table(
    "states",
    metadata,
    sa.Column("key", sa.Uuid, primary_key=True),
    # The outbox entry. For a claimed row it is also the end of the lease.
    sa.Column("due_at", _Time),
    sa.Column("updated_at", _Time, nullable=False, server_default=_NOW),
    sa.Column("retry_at", _Time),
    sa.Column("expires_at", _Time),
    sa.Column("held_since", _Time),
    sa.Column("held_seconds", sa.Double, nullable=False, server_default="0"),
    # Raised by every transition. A confirm or a claim that names an older one changes nothing.
    sa.Column("version", sa.Integer, nullable=False, server_default="0"),
    sa.Column("epoch", sa.Integer, nullable=False, server_default="0"),
    sa.Column("try_number", sa.Integer, nullable=False),
    # The x-retry-count of the live queue message. It trails try_number until that message has been routed.
    sa.Column("retry_count", sa.Integer, nullable=False),
    sa.Column("claims", sa.Integer, nullable=False),
    sa.Column("crashes", sa.Integer, nullable=False, server_default="0"),
    # Not read: the flow has it. It stays for one release, so that the upgrade can roll.
    sa.Column("priority", sa.SmallInteger, nullable=False, server_default="1"),
    sa.Column("flow", _Name, nullable=False, server_default="default 1 default single:"),
    sa.Column("quick_retries", sa.SmallInteger, nullable=False, server_default="0"),
    # A cancel has met a claim, and takes effect when that ends. On a failed row, it rules out a replay.
    sa.Column("cancel_requested", sa.Boolean, nullable=False, server_default="false"),
    # If set, each final status adds a row to `callbacks`, in the same commit.
    sa.Column("calls_back", sa.Boolean, nullable=False),
    # Its person has it, though a copy, a channel or a step is left. However it ends, it is `sent`.
    sa.Column("contacts_reached", sa.Boolean, nullable=False, server_default="false"),
    sa.Column("status", _Name, nullable=False),
    sa.Column("phase", _Name, nullable=False),
    # As `queued/ready`. CHECK constraints allow only the states and transitions of `shared/lifecycle/states.py`.
    sa.Column("previous_state", _Name),
    sa.Column("waits_for", _Name),
    sa.Column("channel", _Name),
    sa.Column("destination", _Name),
    sa.Column("error", sa.Text),
    # Of an escalation: no later step starts before this.
    sa.Column("next_step_at", _Time),
    sa.Column("seen_at", _Time),
    sa.Index("states_escalating", "key", postgresql_where=sa.text("status = 'sent' AND phase <> 'done'")),
    sa.Index("states_outbox", "flow", "due_at", postgresql_where=sa.text("due_at IS NOT NULL")),
    sa.Index(
        "states_expiring",
        "expires_at",
        postgresql_where=sa.text("expires_at IS NOT NULL AND phase <> 'done' AND phase <> 'claimed'"),
    ),
    sa.Index(
        "states_cancelling",
        "updated_at",
        postgresql_where=sa.text("cancel_requested AND phase <> 'done' AND phase <> 'claimed'"),
    ),
    sa.Index("states_by_status", "status", "key"),
    sa.Index("states_waiting", "waits_for", "flow", "key", postgresql_where=sa.text("phase = 'parked'")),
)

attempts = sa.Table(
    "attempts",
    metadata,
    sa.Column("key", sa.Uuid, primary_key=True),
    sa.Column("claim", sa.Integer, primary_key=True),
    sa.Column("contact", sa.SmallInteger, primary_key=True),
    sa.Column("part", sa.SmallInteger, primary_key=True),
    sa.Column("parts", sa.SmallInteger, nullable=False),
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("try_number", sa.Integer, nullable=False),
    sa.Column("at", _Time, nullable=False),
    sa.Column("channel", _Name, nullable=False),
    sa.Column("outcome", _Name, nullable=False),
    sa.Column("detail", sa.Text, nullable=False),
    sa.Column("provider_id", sa.Text),
    sa.Column("duration_ms", sa.Integer, nullable=False),
    sa.Column("may_have_arrived", sa.Boolean, nullable=False, server_default="false"),
    sa.Column("circuit", _Name),
    sa.Column("is_probe", sa.Boolean, nullable=False, server_default="false"),
)

events = sa.Table(
    "events",
    metadata,
    sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
    sa.Column("key", sa.Uuid),
    sa.Column("at", _Time, nullable=False, server_default=_NOW),
    sa.Column("kind", _Name, nullable=False),
    sa.Column("detail", JSONB, nullable=False),
    sa.Index("events_by_key", "key"),
)

dead_letters = sa.Table(
    "dead_letters",
    metadata,
    sa.Column("id", sa.Uuid, primary_key=True),
    sa.Column("key", sa.Uuid),
    sa.Column("died_at", _Time, nullable=False, server_default=_NOW),
    sa.Column("due_at", _Time, server_default=_NOW),
    sa.Column("published_at", _Time),
    sa.Column("replaying", sa.Boolean, nullable=False, server_default="false"),
    sa.Column("client", _Name),
    sa.Column("reason", _Name, nullable=False),
    sa.Column("lane", _Name, nullable=False),
    sa.Column("channel", _Name),
    sa.Column("destination", _Name),
    sa.Column("error", sa.Text),
    # The kind of failure: the error without what would make each dead letter a group of its own.
    sa.Column("cause", _Name, sa.Computed("failure_kind(error)", persisted=True)),
    sa.Column("retry_count", sa.Integer),
    sa.Column("headers", JSONB, nullable=False, server_default="{}"),
    sa.Column("message_id", _Name),
    sa.Column("body", sa.LargeBinary),
    sa.Column("properties", sa.LargeBinary),
    sa.Index("dead_letters_by_key", "key"),
    sa.Index("dead_letters_by_message_id", "message_id"),
    sa.Index("dead_letters_outbox", "due_at", postgresql_where=sa.text("due_at IS NOT NULL")),
)

pauses = sa.Table(
    "pauses",
    metadata,
    sa.Column("destination", _Name, primary_key=True),  # the name of a circuit breaker
    sa.Column("until", _Time, nullable=False),
    sa.Column("changed_at", _Time, nullable=False, server_default=_NOW),
)

rate_buckets = sa.Table(
    "rate_buckets",
    metadata,
    sa.Column("name", _Name, primary_key=True),
    sa.Column("next_at", sa.Double, nullable=False),
    sa.Column("spacing", sa.Double, nullable=False),
    sa.Column("granted", sa.Integer, nullable=False),
)

attachments = sa.Table(
    "attachments",
    metadata,
    sa.Column("key", sa.Uuid, primary_key=True),
    sa.Column("position", sa.SmallInteger, primary_key=True),
    # One or the other. `key` is a notification's or a broadcast's.
    sa.Column("content", sa.LargeBinary),
    sa.Column("file", sa.Uuid),
)

files = sa.Table(
    "files",
    metadata,
    sa.Column("hash", sa.Uuid, primary_key=True),  # of the client and the content
    sa.Column("uses", sa.BigInteger, nullable=False),  # the attachments that name it
    sa.Column("content", sa.LargeBinary, nullable=False),
    sa.Index("files_unused", "hash", postgresql_where=sa.text("uses = 0")),
)

sensitive_contents = sa.Table(
    "sensitive_contents",
    metadata,
    sa.Column("key", sa.Uuid, primary_key=True),
    sa.Column("expires_at", _Time, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Index("sensitive_contents_expiring", "expires_at"),
)

recipients = sa.Table(
    "recipients",
    metadata,
    sa.Column("client", _Name, primary_key=True),
    sa.Column("id", _Name, primary_key=True),
    # These two are in `body` too.
    sa.Column("key", _Name, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("created_at", _Time, nullable=False, server_default=_NOW),
    sa.Column("updated_at", _Time, nullable=False, server_default=_NOW),
    sa.Column("address_hashes", ARRAY(sa.Uuid), nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Index(
        "recipients_by_address",
        "address_hashes",
        postgresql_using="gin",
        postgresql_with={"fastupdate": "off"},
    ),
)

categories = sa.Table(
    "categories",
    metadata,
    sa.Column("client", _Name, primary_key=True),
    sa.Column("name", _Name, primary_key=True),
    sa.Column("body", sa.Text, nullable=False),
)

# A past membership stays until the broadcasts that started during it have reached everyone.
topic_members = sa.Table(
    "topic_members",
    metadata,
    sa.Column("client", _Name, primary_key=True),
    sa.Column("topic", _Name, primary_key=True),
    sa.Column("recipient", _Name, primary_key=True),
    sa.Column("removed_at", _Time, primary_key=True, server_default="infinity"),
    sa.Column("added_at", _Time, nullable=False, server_default=_NOW),
    sa.Index("topic_members_by_recipient", "recipient", "client"),
    sa.Index("topic_members_removed", "removed_at", postgresql_where=sa.text("removed_at < 'infinity'")),
)

broadcasts = sa.Table(
    "broadcasts",
    metadata,
    # Its notifications have the keys that follow this one.
    sa.Column("key", sa.Uuid, primary_key=True),
    sa.Column("client", _Name, nullable=False),
    sa.Column("id", _Name, nullable=False),
    sa.Column("state", _Name, nullable=False),
    sa.Column("starts_at", _Time, nullable=False),
    # When a worker is to take over its expansion or its cancel. Empty if there is neither to do.
    sa.Column("due_at", _Time),
    sa.Column("expires_at", _Time),
    sa.Column("topics", ARRAY(_Name), nullable=False),
    sa.Column("named", ARRAY(_Name), nullable=False),
    sa.Column("excluded", ARRAY(_Name), nullable=False),
    sa.Column("channels", ARRAY(sa.Text)),
    # How far its expansion has got. It goes in order of the recipients' ids.
    sa.Column("last_recipient", _Name, nullable=False, server_default=""),
    sa.Column("expanded", sa.Integer, nullable=False, server_default="0"),
    sa.Column("is_expanded", sa.Boolean, nullable=False, server_default="false"),
    sa.Column("total", sa.Integer),
    # Taken before retention deletes the first of its notifications.
    sa.Column("final_counts", JSONB),
    sa.Column("flow", _Name, nullable=False),
    sa.Column("lane", _Name, nullable=False),
    sa.Column("correlation_id", _Name),
    sa.Column("category", _Name),
    sa.Column("callback_url", sa.Text),
    sa.Column("traceparent", sa.Text),
    sa.Column("request_hash", sa.Text, nullable=False),
    # What each notification's body has in common; and the whole notification, with its content.
    sa.Column("row_body", sa.Text, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    # Set if its notifications wait for digests. Each person's series is their key and this.
    sa.Column("digest_series", _Name),
    sa.UniqueConstraint("id", "client", name="broadcasts_by_id"),
    sa.Index("broadcasts_by_client", "client", "key"),
    sa.Index("broadcasts_due", "due_at", postgresql_where=sa.text("due_at IS NOT NULL")),
)

digest_items = sa.Table(
    "digest_items",
    metadata,
    sa.Column("key", sa.Uuid, primary_key=True),
    sa.Column("digest", sa.Uuid),  # empty until it has been made
    sa.Column("joins_at", _Time, nullable=False),
    # When a worker is to look at its series.
    sa.Column("due_at", _Time),
    # It went by itself, and its row only keeps the window open.
    sa.Column("went_first", sa.Boolean, nullable=False, server_default="false"),
    # The same for items that may merge: their recipient's key, a space and a hash.
    sa.Column("series", _Name, nullable=False),
    sa.Index(
        "digest_items_open", "series", "went_first", "joins_at", postgresql_where=sa.text("digest IS NULL")
    ),
    sa.Index("digest_items_due", "due_at", postgresql_where=sa.text("due_at IS NOT NULL")),
    sa.Index(
        "digest_items_by_digest", "digest", "joins_at", "key", postgresql_where=sa.text("digest IS NOT NULL")
    ),
)

# The notifications that count toward a category's `limit` for one person, oldest first.
limit_windows = sa.Table(
    "limit_windows",
    metadata,
    sa.Column("name", _Name, primary_key=True),
    sa.Column("ends_at", _Time, nullable=False),
    sa.Column("keys", ARRAY(sa.Uuid), nullable=False),
    sa.Column("times", ARRAY(_Time), nullable=False),
)

# Recipients whose zone or quiet hours have changed, until what waits for them has been woken.
schedule_changes = sa.Table(
    "schedule_changes",
    metadata,
    sa.Column("recipient_key", _Name, primary_key=True),
    sa.Column("due_at", _Time, nullable=False, server_default=_NOW),
    sa.Column("passes", sa.SmallInteger, nullable=False, server_default="0"),
    sa.Index("schedule_changes_due", "due_at"),
)

inboxes = sa.Table(
    "inboxes",
    metadata,
    sa.Column("key", _Name, primary_key=True),  # its recipient's
    sa.Column("version", sa.BigInteger, nullable=False),  # raised by each change but a new item
    sa.Column("last_number", sa.BigInteger, nullable=False),
    sa.Column("unread", sa.BigInteger, nullable=False),  # and not archived
)

inbox_items = sa.Table(
    "inbox_items",
    metadata,
    sa.Column("key", sa.Uuid, primary_key=True),  # its notification's
    sa.Column("number", sa.BigInteger, nullable=False),  # within its inbox
    sa.Column("at", _Time, nullable=False, server_default=_NOW),
    sa.Column("read", sa.Boolean, nullable=False, server_default="false"),
    sa.Column("archived", sa.Boolean, nullable=False, server_default="false"),
    sa.Column("inbox", _Name, nullable=False),
    sa.Column("id", _Name, nullable=False),
    sa.Column("category", _Name),
    sa.Column("url", sa.Text),
    sa.Column("subject", sa.Text),
    sa.Column("message", sa.Text, nullable=False),
    sa.Index("inbox_items_in_order", "inbox", "archived", "number"),
)

callbacks = sa.Table(
    "callbacks",
    metadata,
    sa.Column("id", sa.Uuid, primary_key=True, server_default=sa.func.gen_random_uuid()),
    sa.Column("key", sa.Uuid, nullable=False),
    sa.Column("at", _Time, nullable=False, server_default=_NOW),
    sa.Column("due_at", _Time, nullable=False, server_default=_NOW),
    sa.Column("event", _Name, nullable=False),
    sa.Column("detail", JSONB, nullable=False),
    sa.Column("client", _Name, nullable=False, server_default=""),  # only for taking turns
    sa.Index("callbacks_outbox", "due_at"),
    sa.Index("callbacks_by_client", "client", "due_at"),
    sa.Index("callbacks_by_key", "key"),
)

suppressions = sa.Table(
    "suppressions",
    metadata,
    sa.Column("address_hash", sa.Uuid, primary_key=True),
    sa.Column("client", _Name, primary_key=True),
    sa.Column("category", _Name, primary_key=True),  # empty for all of them
    sa.Column("id", sa.Uuid, nullable=False),
    sa.Column("channel", _Name, nullable=False),
    sa.Column("address", sa.Text, nullable=False),
    sa.Column("reason", _Name, nullable=False),
    sa.Column("detail", sa.Text, nullable=False),
    sa.Index("suppressions_by_client", "client", "id"),
    sa.Index("suppressions_by_id", "id"),
)

refusals = sa.Table(
    "refusals",
    metadata,
    sa.Column("key", sa.Uuid, primary_key=True),
    sa.Column("claim", sa.Integer, primary_key=True),
    sa.Column("contact", sa.SmallInteger, primary_key=True),
    sa.Column("account", _Name, primary_key=True),
    sa.Column("at", _Time, nullable=False, server_default=_NOW),
    sa.Column("address_hash", sa.Uuid, nullable=False),
    sa.Column("domain_hash", sa.Uuid, nullable=False),
    # False once the account has accepted a message since.
    sa.Column("in_run", sa.Boolean, nullable=False, server_default="true"),
    sa.Column("doubted", sa.Boolean, nullable=False, server_default="false"),
    # When to revert its suppression and retry its notification.
    sa.Column("due_at", _Time),
    sa.Index("refusals_by_run", "account", "in_run", "at"),
    sa.Index("refusals_due", "due_at", postgresql_where=sa.text("due_at IS NOT NULL")),
)

templates = sa.Table(
    "templates",
    metadata,
    sa.Column("client", _Name, primary_key=True),
    sa.Column("name", _Name, primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("created_at", _Time, nullable=False, server_default=_NOW),
    sa.Column("body", sa.Text),  # null records a deletion, so that no version number is used twice
)

clients = sa.Table(
    "clients",
    metadata,
    sa.Column("name", _Name, primary_key=True),
    sa.Column("created_at", _Time, nullable=False, server_default=_NOW),
    sa.Column("rate", sa.Text),
    sa.Column("callback_url", sa.Text),
)

client_keys = sa.Table(
    "client_keys",
    metadata,
    sa.Column("key_hash", sa.LargeBinary, primary_key=True),
    sa.Column("client", _Name, nullable=False),
    sa.Column("valid_until", _Time),
)

leader_leases = sa.Table(
    "leader_leases",
    metadata,
    sa.Column("name", _Name, primary_key=True),
    sa.Column("holder", sa.Uuid, nullable=False),
    sa.Column("until", _Time, nullable=False),
)

incidents = sa.Table(
    "incidents",
    metadata,
    sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
    sa.Column("name", _Name, nullable=False),
    sa.Column("summary", sa.Text, nullable=False),
    sa.Column("opened_at", _Time, nullable=False, server_default=_NOW),
    sa.Column("ended_at", _Time),
    sa.Column("notified", ARRAY(sa.Text), nullable=False, server_default="{}"),
    sa.Index("incidents_open", "name", unique=True, postgresql_where=sa.text("ended_at IS NULL")),
)

channel_health = sa.Table(
    "channel_health",
    metadata,
    sa.Column("channel", _Name, primary_key=True),
    sa.Column("sent_at", _Time),
    sa.Column("refused_at", _Time),
    sa.Column("failing_since", _Time),
    sa.Column("failed_at", _Time),
    sa.Column("failures", sa.BigInteger, nullable=False),
    # Of the notification that failed last. The reply is read from its attempts, which erase and retention cover.
    sa.Column("key", sa.Uuid),
)

statistics = sa.Table(
    "statistics",
    metadata,
    sa.Column("minute", _Time, primary_key=True),
    sa.Column("client", _Name, primary_key=True),
    sa.Column("channel", _Name, primary_key=True),  # empty where `outcome` is a notification's final status
    sa.Column("outcome", _Name, primary_key=True),
    sa.Column("under_ms", sa.Integer, primary_key=True, autoincrement=False),  # a power of two
    sa.Column("count", sa.BigInteger, nullable=False),
    sa.Column("total_ms", sa.BigInteger, nullable=False),
)
