"""The tables of chats, turns, the ledger and keys. Constraints keep each chat's messages a valid tree."""

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Computed,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    Interval,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
    Uuid,
    false,
    text,
    true,
)

from shared.db.columns import Json, Time, metadata, serial_id, stamp
from shared.db.owner_columns import org_column

chats = Table(
    "chats",
    metadata,
    serial_id(),
    Column("uid", Uuid, nullable=False, unique=True),
    Column("user_id", Text, nullable=False),
    # The client id: what a client of AG-UI, the AI SDK or a hook calls the chat.
    Column("key", Text),
    # Whether that client's last list held earlier questions. If so, a list with none has been cleared.
    Column("list_had_history", Boolean, nullable=False, server_default=false()),
    Column("title", Text),
    # False while the title is made from the chat's first question, which it must not outlive.
    Column("title_is_given", Boolean, nullable=False, server_default=false()),
    # The end of the active path, so that reads walk up from it and never down from the root.
    Column("leaf_id", BigInteger, nullable=False),
    Column("memory", Json),
    # The agent for the chat's first turn, if that turn names none.
    Column("agent", Text),
    Column("timezone", Text, nullable=False, server_default="UTC"),
    # The id that an imported chat had where it began, so that it is not imported twice.
    Column("origin", Text),
    # A private chat neither reads nor makes memories, and no search of chats finds it.
    Column("private", Boolean, nullable=False, server_default=false()),
    # For a sub-agent's chat, the chat and the message that gave it its task.
    Column("parent_id", ForeignKey("chats.id", ondelete="CASCADE")),
    Column("parent_message_id", BigInteger),
    stamp("created_at"),
    stamp("updated_at"),
    Column("deleted_at", Time),
    Index("chats_by_user", "user_id", "updated_at", "uid"),
    Index(
        "chats_by_key",
        "user_id",
        "key",
        unique=True,
        postgresql_where=text("key IS NOT NULL AND deleted_at IS NULL"),
    ),
    Index("chats_by_origin", "user_id", "origin", postgresql_where=text("origin IS NOT NULL")),
    Index("chats_by_parent", "parent_id", postgresql_where=text("parent_id IS NOT NULL")),
    Index("chats_in_bin", "deleted_at", postgresql_where=text("deleted_at IS NOT NULL")),
)

chat_messages = Table(
    "chat_messages",
    metadata,
    serial_id(),
    Column("uid", Uuid, nullable=False, unique=True),
    Column("chat_id", ForeignKey("chats.id", ondelete="CASCADE"), nullable=False),
    Column("parent_id", BigInteger),
    Column("session_id", Uuid, nullable=False),
    # Set on answers only: a question is shared by the turns of all its answers.
    Column("turn_id", Uuid),
    # The id that the client gave the message.
    Column("client_id", Text),
    Column("role", Text, nullable=False),
    Column("content", Text, nullable=False),
    # The parts that have no column of their own, each with its `type`. Null if there are none.
    Column("parts", Json),
    Column("reasoning", Text),
    Column("agent", Text),
    Column("agent_version", Integer),
    # An `AgentSource`: whether the version is one of the settings file's or of the organisation's.
    Column("agent_source", Text),
    Column("model_id", Text),
    Column("tool_calls", Json),
    Column("tool_call_id", Text),
    Column("sources", Json, nullable=False, server_default="[]"),
    # Describes the rows of `attachments` that a question was sent with. Null if there are none.
    Column("attachments", Json),
    # Opaque fields that the model's provider wants back.
    Column("provider_state", Json),
    Column("broken_calls", Json),
    Column("results_shown", Json),
    Column("metadata", Json, nullable=False, server_default="{}"),
    Column("status", Text, nullable=False, server_default="done"),
    Column("error", Json),
    Column("rolled_back", Boolean, nullable=False, server_default=false()),
    Column("is_active", Boolean, nullable=False, server_default=true()),
    Column("editor_id", Text),
    stamp("created_at"),
    stamp("updated_at"),
    Column("deleted_at", Time),
    # The message whose deletion hid this one, so that a restore brings back exactly those.
    Column("deleted_with", BigInteger),
    UniqueConstraint("chat_id", "id"),
    ForeignKeyConstraint(["chat_id", "parent_id"], ["chat_messages.chat_id", "chat_messages.id"]),
    CheckConstraint("role IN ('system', 'user', 'assistant', 'tool')", name="role"),
    CheckConstraint("status IN ('done', 'aborted', 'failed')", name="status"),
    CheckConstraint("(parent_id IS NULL) = (role = 'system')", name="root_is_system"),
    CheckConstraint("parent_id IS NOT NULL OR (is_active AND deleted_at IS NULL)", name="root_stays"),
    CheckConstraint("parent_id < id", name="parent_is_older"),
    CheckConstraint("(deleted_at IS NULL) = (deleted_with IS NULL)", name="deletion"),
    Index("one_root", "chat_id", unique=True, postgresql_where=text("parent_id IS NULL")),
    Index("one_active_child", "parent_id", unique=True, postgresql_where=text("is_active")),
    Index("messages_by_parent", "parent_id", "chat_id"),
    Index("messages_by_session", "session_id", "id"),
    Index("messages_by_client_id", "client_id", "chat_id", postgresql_where=text("client_id IS NOT NULL")),
    # These two find the messages that hold a note's text, when it is purged.
    Index(
        "messages_by_source",
        "sources",
        postgresql_using="gin",
        postgresql_ops={"sources": "jsonb_path_ops"},
        postgresql_where=text("sources <> '[]'"),
    ),
    Index(
        "messages_by_call",
        "tool_calls",
        postgresql_using="gin",
        postgresql_ops={"tool_calls": "jsonb_path_ops"},
        postgresql_where=text("tool_calls IS NOT NULL"),
    ),
    Index(
        "messages_by_attachment",
        "attachments",
        postgresql_using="gin",
        postgresql_ops={"attachments": "jsonb_path_ops"},
        postgresql_where=text("attachments IS NOT NULL"),
    ),
    Index("messages_with_attachments", "chat_id", "id", postgresql_where=text("attachments IS NOT NULL")),
    Index("messages_in_bin", "deleted_at", postgresql_where=text("deleted_at IS NOT NULL")),
)

# What a chat's user thinks of an answer. The message tells whose it is, and its model and agent.
feedback = Table(
    "feedback",
    metadata,
    Column("message_id", ForeignKey("chat_messages.id", ondelete="CASCADE"), primary_key=True),
    Column("rating", Text, nullable=False),
    Column("comment", Text),
    # Whether the user lets admins inspect and replay the answer's turn.
    Column("share", Boolean, nullable=False, server_default=false()),
    stamp("rated_at"),
    CheckConstraint("rating IN ('up', 'down')", name="rating"),
    Index("feedback_by_time", "rated_at", "message_id"),
    Index("shared_feedback", "rated_at", "message_id", postgresql_where=text("share")),
)

# A share lists the ids of the messages that it shows. Their text never changes, so it needs no copy of it.
shares = Table(
    "shares",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("token", Text, nullable=False, unique=True),
    Column("user_id", Text, nullable=False, index=True),
    Column("chat_id", ForeignKey("chats.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("audience", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("message_ids", ARRAY(BigInteger), nullable=False),
    stamp("created_at"),
    Column("expires_at", Time),
    CheckConstraint("audience IN ('org', 'anyone')", name="audience"),
    Index("shares_by_time", "created_at", "id"),
)

summaries = Table(
    "summaries",
    metadata,
    # It covers the path from the root down to this message.
    Column("message_id", ForeignKey("chat_messages.id", ondelete="CASCADE"), primary_key=True),
    # The context budget that the summary was made for, in tokens, or 0 if that is unknown.
    Column("budget", Integer, primary_key=True, server_default="0"),
    # If set, a provider rejected a request within that budget, and only this model is sent the summary.
    Column("forced_by", Text, primary_key=True, server_default=""),
    Column("content", Text, nullable=False),
    stamp("created_at"),
)

_LIVE = text("ended_at IS NULL")
_IN_AN_ORG = text("org IS NOT NULL")

# A turn is working if it has a worker or needs one, and parked if it is held or waits. These are SQL text,
# since a query uses a partial index only if it has the condition as constants.
WORKING = "status IN ('queued', 'running')"
PARKED = "status IN ('held', 'waiting')"

turns = Table(
    "turns",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("user_id", Text, nullable=False),
    org_column(),
    Column("chat_id", ForeignKey("chats.id", ondelete="CASCADE"), nullable=False),
    # For a sub-agent's turn, the turn that gave it its task.
    Column("parent_id", ForeignKey("turns.id", ondelete="CASCADE")),
    # Null while the turn is held: its question waits in the next column, and joins the tree when it starts.
    Column("question_id", ForeignKey("chat_messages.id", ondelete="CASCADE")),
    Column("held_question", Json),
    # The tool calls that a waiting turn needs a decision on.
    Column("waiting_for", Json),
    # Each `Wait` that it has had, in order.
    Column("waits", Json, nullable=False, server_default="[]"),
    # The answer's last message, once the turn has ended. Purging the answer takes the turn with it.
    Column("answer_id", ForeignKey("chat_messages.id", ondelete="CASCADE")),
    Column("session_id", Uuid, nullable=False),
    # A `TurnSpec`.
    Column("spec", Json, nullable=False),
    Column("is_unstored", Boolean, Computed("""spec @> '{"store": false}'""", persisted=True)),
    # The user's tokens for MCP servers, by server, each encrypted by the `Vault`.
    Column("credentials", Json),
    Column("idempotency_key", LargeBinary),
    Column("request_hash", LargeBinary),
    Column("status", Text, nullable=False, server_default="queued"),
    Column("attempt", Integer, nullable=False, server_default="0"),
    Column("lost_attempts", Integer, nullable=False, server_default="0"),
    # The worker that runs it. It is taken over once that worker's lease has expired.
    Column("worker_id", Uuid),
    Column("abort_requested_at", Time),
    Column("keep", Boolean, nullable=False, server_default=false()),
    Column("result", Json),
    Column("error", Json),
    stamp("created_at"),
    # Each state's deadline counts from here.
    stamp("status_since"),
    # How long earlier attempts ran, which counts towards the turn's time limit.
    Column("time_run", Interval, nullable=False, server_default="00:00:00"),
    Column("ended_at", Time),
    CheckConstraint(
        "status IN ('held', 'queued', 'running', 'waiting', 'delegating', 'done', 'aborted', 'failed')",
        name="status",
    ),
    CheckConstraint(
        "(ended_at IS NULL OR question_id IS NULL) = (answer_id IS NULL)", name="ends_with_answer"
    ),
    CheckConstraint("ended_at IS NULL OR credentials IS NULL", name="ends_without_credentials"),
    Index(
        "one_live_turn",
        "chat_id",
        unique=True,
        postgresql_where=text("ended_at IS NULL AND question_id IS NOT NULL"),
    ),
    Index(
        "held_turns",
        "chat_id",
        "created_at",
        postgresql_where=text("ended_at IS NULL AND question_id IS NULL"),
    ),
    Index(
        "turns_to_abort",
        "abort_requested_at",
        postgresql_where=text("ended_at IS NULL AND abort_requested_at IS NOT NULL"),
    ),
    Index("working_turns", "user_id", postgresql_where=text(WORKING)),
    Index("working_turns_by_org", "org", postgresql_where=text(f"{WORKING} AND org IS NOT NULL")),
    Index("parked_turns", "status_since", postgresql_where=text(PARKED)),
    Index("turns_by_worker", "worker_id", postgresql_where=text("worker_id IS NOT NULL")),
    Index(
        "turns_by_idempotency_key",
        "idempotency_key",
        unique=True,
        postgresql_where=text("idempotency_key IS NOT NULL"),
    ),
    Index("turns_by_user", "user_id", "created_at"),
    Index("turns_by_org", "org", "created_at", postgresql_where=_IN_AN_ORG),
    Index("unstored_turns", "ended_at", postgresql_where=text("is_unstored")),
    Index("turns_by_chat", "chat_id", "created_at"),
    Index("turns_by_parent", "parent_id", postgresql_where=text("parent_id IS NOT NULL")),
    Index("turns_by_question", "question_id"),
    Index("turns_by_answer", "answer_id", postgresql_where=text("answer_id IS NOT NULL")),
)

# A row for each tool call that was decided on, or that may have had an effect outside.
call_states = Table(
    "call_states",
    metadata,
    Column("turn_id", ForeignKey("turns.id", ondelete="CASCADE"), primary_key=True),
    Column("call_id", Text, primary_key=True),
    Column("decision", Json),
    Column("started", Boolean, nullable=False, server_default=false()),
)

# One row for each model call. It holds no text and no foreign key, so it outlives whatever is deleted.
ledger = Table(
    "ledger",
    metadata,
    Column("id", Uuid, primary_key=True),
    # Once the user is erased this is their organisation's own key, or null if they had none.
    Column("user_id", Text),
    org_column(),
    Column("chat_uid", Uuid),
    Column("turn_id", Uuid),
    Column("round", Integer),
    Column("agent", Text),
    Column("agent_version", Integer),
    Column("agent_source", Text),
    Column("purpose", Text, nullable=False),
    Column("model", Text, nullable=False),
    # Whether the model is the organisation's own, so that its key paid for the call.
    Column("own_model", Boolean, nullable=False, server_default=false()),
    Column("status", Text, nullable=False),
    Column("prompt_tokens", Integer, nullable=False),
    Column("completion_tokens", Integer, nullable=False, server_default="0"),
    Column("cached_tokens", Integer, nullable=False, server_default="0"),
    Column("cache_write_tokens", Integer, nullable=False, server_default="0"),
    Column("reasoning_tokens", Integer, nullable=False, server_default="0"),
    Column("cost", Double),
    Column("estimated", Boolean, nullable=False),
    Column("response_time_ms", Integer),
    Column("first_token_ms", Integer),
    stamp("created_at"),
    CheckConstraint("purpose IN ('answer', 'summary', 'embedding', 'rerank', 'replay')", name="purpose"),
    CheckConstraint("status IN ('started', 'done', 'failed', 'aborted', 'lost')", name="status"),
    Index("ledger_by_user", "user_id", "created_at"),
    Index("ledger_by_org", "org", "created_at", postgresql_where=_IN_AN_ORG),
    Index("ledger_by_chat", "chat_uid"),
    Index("ledger_by_turn", "turn_id"),
    Index("ledger_by_time", "created_at"),
)

api_keys = Table(
    "api_keys",
    metadata,
    # The key's first characters: enough to name it, of no use to sign in.
    Column("id", Text, primary_key=True),
    Column("hash", LargeBinary, nullable=False, unique=True),
    Column("user_id", Text, nullable=False, index=True),
    org_column(),
    Column("admin", Boolean, nullable=False),
    stamp("created_at"),
    Column("name", Text),
    Column("expires_at", Time),
    Index("api_keys_by_time", "created_at", "id"),
    Index("api_keys_by_org", "org", postgresql_where=_IN_AN_ORG),
)

# Rows are only ever added, and outlive what they refer to. So they hold no user's text.
audit_log = Table(
    "audit_log",
    metadata,
    serial_id(),
    stamp("at"),
    # An owner key, or null for a command.
    Column("actor", Text),
    Column("action", Text, nullable=False),
    Column("target", Text, nullable=False),
    # The organisation that the act concerns, which an operator is not in.
    Column("org", Text),
    Index("audit_log_by_org", "org", "id"),
    Index("audit_log_by_action", "action", "org", "id"),
)

# Exports, imports and replays. Redis only says that one is due, so losing it loses none.
jobs = Table(
    "jobs",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("user_id", Text, nullable=False, index=True),
    # Whether an admin asked for it.
    Column("admin", Boolean, nullable=False),
    Column("kind", Text, nullable=False),
    # The `ReplayOptions` of a replay.
    Column("options", Json),
    Column("status", Text, nullable=False),
    Column("attempt", Integer, nullable=False, server_default="0"),
    Column("lost_attempts", Integer, nullable=False, server_default="0"),
    Column("lease_until", Time),
    # A `Progress`, which is written in the transaction of the work that it counts.
    Column("progress", Json, nullable=False, server_default="{}"),
    Column("error", Json),
    # The size of the file in `job_pieces`, once that is whole.
    Column("size", BigInteger),
    stamp("created_at"),
    Column("ended_at", Time),
    Column("expires_at", Time),
    CheckConstraint("kind IN ('export', 'import', 'replay')", name="kind"),
    CheckConstraint("status IN ('uploading', 'queued', 'running', 'done', 'failed')", name="status"),
    Index("live_jobs", "created_at", postgresql_where=_LIVE),
    Index("jobs_by_expiry", "expires_at"),
)

# The file that an import reads or an export has made. All its pieces but the last have one size.
job_pieces = Table(
    "job_pieces",
    metadata,
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("bytes", LargeBinary, nullable=False),
)

# Values that all processes must agree on and that no operator needs to choose.
secrets = Table(
    "secrets",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

# Each worker's lease, which covers all its turns. After a crash of Postgres it is written again.
workers = Table(
    "workers",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("lease_until", Time, nullable=False),
    # Until then new turns may be claimed for it as they are accepted, on the terms that follow.
    Column("takes_turns_until", Time, nullable=False),
    Column("terms", Json, nullable=False),
    Column("preamble_tokens", Json, nullable=False),
    prefixes=["UNLOGGED"],
)

# When a process last looked for lost turns. It is written often and is worth nothing after a crash.
last_sweep = Table(
    "last_sweep",
    metadata,
    Column("id", Boolean, primary_key=True),
    Column("swept_at", Time, nullable=False),
    Column("trusted_from", Time, nullable=False),
    CheckConstraint("id", name="one_sweep"),
    prefixes=["UNLOGGED"],
)
