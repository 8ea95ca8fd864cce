"""The tables of schedules and of their runs."""

from sqlalchemy import ARRAY, CheckConstraint, Column, ForeignKey, Index, Integer, Table, Text, Uuid, text

from shared.db.columns import Json, Time, metadata, stamp

# SQL text, since a query uses a partial index only if it has the condition as a constant.
OPEN_RUN = "outcome IS NULL"

schedules = Table(
    "schedules",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("user_id", Text, nullable=False, index=True),
    # The API key that made or last changed it, or null for a JWT. It runs only while that key is valid.
    Column("key_id", Text),
    # The user's groups at that time. A run has those of them that the user still has.
    Column("groups", ARRAY(Text), nullable=False, server_default="{}"),
    Column("message", Text, nullable=False),
    Column("cron", Text),
    Column("at", Time),
    Column("timezone", Text, nullable=False),
    Column("agent", Text),
    # Null if each run starts a chat. It is no foreign key, since erasing the chat only pauses the schedule.
    Column("chat_id", Uuid),
    # Null while it is paused, and after its last run.
    Column("next_at", Time),
    # Until then no gateway takes the run at `next_at`: one is starting it, or it waits for a limit.
    Column("claimed_until", Time),
    # A `Reason`, while it is paused.
    Column("pause_reason", Json),
    # How many runs have failed since the last that succeeded.
    Column("failures", Integer, nullable=False, server_default="0"),
    stamp("created_at"),
    CheckConstraint("(cron IS NULL) <> (at IS NULL)", name="cron_or_at"),
    CheckConstraint("pause_reason IS NULL OR next_at IS NULL", name="paused_is_never_due"),
    Index("schedules_by_next_at", "next_at", postgresql_where=text("next_at IS NOT NULL")),
    Index("schedules_by_chat", "chat_id", postgresql_where=text("chat_id IS NOT NULL")),
)

schedule_runs = Table(
    "schedule_runs",
    metadata,
    Column("schedule_id", ForeignKey("schedules.id", ondelete="CASCADE"), primary_key=True),
    Column("due_at", Time, primary_key=True),
    # Null if no turn was started. It is no foreign key, since the record outlives a purged turn.
    Column("turn_id", Uuid),
    # Null until a gateway has seen that the turn ended.
    Column("outcome", Text),
    # A `Reason`, if the run failed or was skipped.
    Column("reason", Json),
    CheckConstraint("outcome IN ('done', 'aborted', 'failed', 'skipped')", name="outcome"),
    Index("open_runs", "schedule_id", postgresql_where=text(OPEN_RUN)),
)
