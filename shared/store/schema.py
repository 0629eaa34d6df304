"""The tables. A test checks that the migrations build exactly this.

What never changes (`notifications`) is apart from what changes with every step (`states`), so that a step
rewrites a narrow row and few indexes. There are no foreign keys: one statement writes the related rows.
"""

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

REVISION = "0001"

metadata = sa.MetaData()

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
    sa.Column("created_at", _Time, nullable=False, server_default=_NOW),
    sa.Column("body", sa.Text, nullable=False),
    sa.UniqueConstraint("id", "client", name="notifications_by_id"),
    sa.Index(
        "notifications_by_correlation",
        "correlation_id",
        "key",
        postgresql_where=sa.text("correlation_id IS NOT NULL"),
    ),
)

recipients = sa.Table(
    "recipients",
    metadata,
    sa.Column("digest", sa.LargeBinary, primary_key=True),
    sa.Column("key", sa.Uuid, primary_key=True),
)

states = sa.Table(
    "states",
    metadata,
    sa.Column("key", sa.Uuid, primary_key=True),
    # The outbox mark. For a claimed row it is also the end of the lease.
    sa.Column("due_at", _Time),
    sa.Column("updated_at", _Time, nullable=False, server_default=_NOW),
    sa.Column("retry_at", _Time),
    sa.Column("held_since", _Time),
    sa.Column("held_seconds", sa.Double, nullable=False, server_default="0"),
    # Raised by every change of hands. A confirm or a claim that names an older one changes nothing.
    sa.Column("version", sa.Integer, nullable=False, server_default="0"),
    sa.Column("epoch", sa.Integer, nullable=False, server_default="0"),
    sa.Column("try_number", sa.Integer, nullable=False),
    # The x-retry-count of the live copy. It trails try_number until the router has passed that copy on.
    sa.Column("retry_count", sa.Integer, nullable=False),
    sa.Column("claims", sa.Integer, nullable=False),
    sa.Column("crashes", sa.Integer, nullable=False, server_default="0"),
    sa.Column("priority", sa.SmallInteger, nullable=False),
    sa.Column("status", _Name, nullable=False),
    sa.Column("phase", _Name, nullable=False),
    sa.Column("waits_for", _Name),
    sa.Column("channel", _Name),
    sa.Column("error", sa.Text),
    sa.Index("states_outbox", "due_at", postgresql_where=sa.text("due_at IS NOT NULL")),
    sa.Index("states_by_status", "status", "key"),
    sa.Index("states_waiting", "waits_for", "priority", "key", postgresql_where=sa.text("phase = 'parked'")),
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
    sa.Column("reason", _Name, nullable=False),
    sa.Column("lane", _Name, nullable=False),
    sa.Column("channel", _Name),
    sa.Column("error", sa.Text),
    sa.Column("retry_count", sa.Integer),
    sa.Column("headers", JSONB, nullable=False, server_default="{}"),
    sa.Column("message_id", _Name),
    sa.Column("body", sa.LargeBinary),
    sa.Column("properties", sa.LargeBinary),
    sa.Index("dead_letters_by_key", "key"),
    sa.Index("dead_letters_outbox", "due_at", postgresql_where=sa.text("due_at IS NOT NULL")),
)

pauses = sa.Table(
    "pauses",
    metadata,
    sa.Column("destination", _Name, primary_key=True),
    sa.Column("until", _Time, nullable=False),
)

rate_clocks = sa.Table(
    "rate_clocks",
    metadata,
    sa.Column("name", _Name, primary_key=True),
    sa.Column("next_at", sa.Double, nullable=False),
    sa.Column("spacing", sa.Double, nullable=False),
    sa.Column("granted", sa.Integer, nullable=False),
)
