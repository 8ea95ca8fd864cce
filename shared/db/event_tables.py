"""The tables through which events reach webhooks and feeds. The SQL function `emit_event_v1` fills them."""

from sqlalchemy import (
    CheckConstraint,
    Column,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    Uuid,
    text,
)

from shared.db.columns import Json, Time, metadata, serial_id, stamp
from shared.db.owner_columns import org_column
from shared.db.owner_tables import users

# Which webhook wants which type of event. Services copy it from the settings as they start.
webhook_subscriptions = Table(
    "webhook_subscriptions",
    metadata,
    Column("type", Text, primary_key=True),
    Column("webhook", Text, primary_key=True),
)

# SQL text, since a query uses a partial index only if it has the condition as a constant.
ABOUT_A_NOTE = "ids ? 'path'"

# The outbox: a row for each event and each webhook that wants it.
webhook_deliveries = Table(
    "webhook_deliveries",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("webhook", Text, nullable=False),
    Column("type", Text, nullable=False),
    Column("user_id", Text, nullable=False, index=True),
    org_column(),
    # The event's `data`, without the user and the organisation.
    Column("ids", Json, nullable=False),
    Column("status", Text, nullable=False, server_default="pending"),
    Column("attempts", Integer, nullable=False, server_default="0"),
    # Why the last attempt failed.
    Column("error", Text),
    stamp("created_at"),
    # When it was made, or last retried by the operator. The time for attempts counts from here.
    stamp("queued_at"),
    # When the next attempt is due. During an attempt, when that counts as lost.
    stamp("due_at"),
    CheckConstraint("status IN ('pending', 'delivered', 'failed')", name="status"),
    Index("pending_deliveries", "webhook", "due_at", postgresql_where=text("status = 'pending'")),
    Index("failed_deliveries", "created_at", "id", postgresql_where=text("status = 'failed'")),
    Index("deliveries_about_notes", "user_id", postgresql_where=text(ABOUT_A_NOTE)),
    Index("webhook_deliveries_by_time", "created_at", "id"),
    Index("webhook_deliveries_by_org", "org", postgresql_where=text("org IS NOT NULL")),
)

# The open responses of `GET /v1/events`. Erasing or moving a user deletes theirs, which closes them.
feeds = Table(
    "feeds",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("reader", ForeignKey(users.c.user_id, ondelete="CASCADE"), nullable=False, index=True),
    Column("gateway_id", Uuid, nullable=False),
    Column("lease_until", Time, nullable=False),
    # For an admin, their organisation's owner key. It is empty for the operator, and null for anyone else.
    Column("administers", Text, index=True),
    # The owner key of the reader's organisation. It is empty for a user who is in none.
    Column("member_of", Text, nullable=False, index=True),
    prefixes=["UNLOGGED"],
)

# Events that a gateway has yet to take. With a foreign key, a feed that closes could fail a turn's commit.
feed_events = Table(
    "feed_events",
    metadata,
    serial_id(),
    Column("gateway_id", Uuid, nullable=False, index=True),
    Column("feed_id", Uuid, nullable=False),
    Column("type", Text, nullable=False),
    Column("ids", Json, nullable=False),
    stamp("created_at"),
    prefixes=["UNLOGGED"],
)

# The budgets for which `budget.reached` has been emitted.
announced_budgets = Table(
    "announced_budgets",
    metadata,
    # The SHA-256 of the budget's owner, name, limit and period, so that no erased user's name is kept.
    Column("digest", LargeBinary, primary_key=True),
    Column("resets_at", Time, nullable=False),
)
