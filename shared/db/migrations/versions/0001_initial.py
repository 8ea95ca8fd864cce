"""The initial schema."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "api_keys",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("hash", sa.LargeBinary(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("admin", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("api_keys_pkey")),
        sa.UniqueConstraint("hash", name=op.f("api_keys_hash_key")),
    )
    op.create_index(op.f("api_keys_by_user_id"), "api_keys", ["user_id"])
    op.create_table(
        "chats",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("uid", sa.Uuid(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("key", sa.Text()),
        sa.Column("title", sa.Text()),
        sa.Column("leaf_id", sa.BigInteger(), nullable=False),
        sa.Column("memory", postgresql.JSONB()),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("deleted_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("id", name=op.f("chats_pkey")),
        sa.UniqueConstraint("uid", name=op.f("chats_uid_key")),
    )
    op.create_index(
        "chats_by_key",
        "chats",
        ["user_id", "key"],
        unique=True,
        postgresql_where=sa.text("key IS NOT NULL AND deleted_at IS NULL"),
    )
    op.create_index("chats_by_user", "chats", ["user_id", "updated_at", "uid"])
    op.create_index(
        "chats_in_bin", "chats", ["deleted_at"], postgresql_where=sa.text("deleted_at IS NOT NULL")
    )
    op.create_table(
        "index_leader",
        sa.Column("id", sa.Boolean(), nullable=False),
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("lease_until", sa.DateTime(timezone=True), nullable=False),
        sa.CheckConstraint("id", name=op.f("index_leader_one_row")),
        sa.PrimaryKeyConstraint("id", name=op.f("index_leader_pkey")),
    )
    op.create_table(
        "ledger",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("user_id", sa.Text()),
        sa.Column("chat_uid", sa.Uuid()),
        sa.Column("turn_id", sa.Uuid()),
        sa.Column("round", sa.Integer()),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("prompt_tokens", sa.Integer(), nullable=False),
        sa.Column("completion_tokens", sa.Integer(), server_default="0", nullable=False),
        sa.Column("cached_tokens", sa.Integer(), server_default="0", nullable=False),
        sa.Column("reasoning_tokens", sa.Integer(), server_default="0", nullable=False),
        sa.Column("cost", sa.Double()),
        sa.Column("estimated", sa.Boolean(), nullable=False),
        sa.Column("response_time_ms", sa.Integer()),
        sa.Column("first_token_ms", sa.Integer()),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.CheckConstraint("purpose IN ('answer', 'summary', 'embedding')", name=op.f("ledger_purpose")),
        sa.CheckConstraint(
            "status IN ('started', 'done', 'failed', 'aborted', 'lost')", name=op.f("ledger_status")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("ledger_pkey")),
    )
    op.create_index("ledger_by_chat", "ledger", ["chat_uid"])
    op.create_index("ledger_by_time", "ledger", ["created_at"])
    op.create_index("ledger_by_turn", "ledger", ["turn_id"])
    op.create_index("ledger_by_user", "ledger", ["user_id", "created_at"])
    op.create_table(
        "note_collections",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("model", sa.Text()),
        sa.Column("size", sa.Integer()),
        sa.Column("audited_at", sa.DateTime(timezone=True)),
        sa.Column("error", sa.Text()),
        sa.CheckConstraint("kind IN ('keywords', 'vector')", name=op.f("note_collections_kind")),
        sa.PrimaryKeyConstraint("kind", name=op.f("note_collections_pkey")),
    )
    op.create_table(
        "note_owners",
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("stored_bytes", sa.BigInteger(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("owner", name=op.f("note_owners_pkey")),
    )
    op.create_table(
        "secrets",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("secrets_pkey")),
    )
    op.create_table(
        "chat_messages",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("uid", sa.Uuid(), nullable=False),
        sa.Column("chat_id", sa.BigInteger(), nullable=False),
        sa.Column("parent_id", sa.BigInteger()),
        sa.Column("session_id", sa.Uuid(), nullable=False),
        sa.Column("turn_id", sa.Uuid()),
        sa.Column("client_id", sa.Text()),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("content", sa.Text(), nullable=False),
        sa.Column("reasoning", sa.Text()),
        sa.Column("model_id", sa.Text()),
        sa.Column("tool_calls", postgresql.JSONB()),
        sa.Column("tool_call_id", sa.Text()),
        sa.Column("sources", postgresql.JSONB(), server_default="[]", nullable=False),
        sa.Column("provider_state", postgresql.JSONB()),
        sa.Column("metadata", postgresql.JSONB(), server_default="{}", nullable=False),
        sa.Column("status", sa.Text(), server_default="done", nullable=False),
        sa.Column("error", postgresql.JSONB()),
        sa.Column("rolled_back", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("is_active", sa.Boolean(), server_default=sa.text("true"), nullable=False),
        sa.Column("editor_id", sa.Text()),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("deleted_at", sa.DateTime(timezone=True)),
        sa.Column("deleted_with", sa.BigInteger()),
        sa.CheckConstraint(
            "(parent_id IS NULL) = (role = 'system')", name=op.f("chat_messages_root_is_system")
        ),
        sa.CheckConstraint(
            "role IN ('system', 'user', 'assistant', 'tool')", name=op.f("chat_messages_role")
        ),
        sa.CheckConstraint("status IN ('done', 'aborted', 'failed')", name=op.f("chat_messages_status")),
        sa.CheckConstraint(
            "(deleted_at IS NULL) = (deleted_with IS NULL)", name=op.f("chat_messages_deletion")
        ),
        sa.CheckConstraint("parent_id < id", name=op.f("chat_messages_parent_is_older")),
        sa.CheckConstraint(
            "parent_id IS NOT NULL OR (is_active AND deleted_at IS NULL)",
            name=op.f("chat_messages_root_stays"),
        ),
        sa.ForeignKeyConstraint(
            ["chat_id", "parent_id"],
            ["chat_messages.chat_id", "chat_messages.id"],
            name=op.f("chat_messages_chat_id_parent_id_fkey"),
        ),
        sa.ForeignKeyConstraint(
            ["chat_id"], ["chats.id"], name=op.f("chat_messages_chat_id_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("chat_messages_pkey")),
        sa.UniqueConstraint("chat_id", "id", name=op.f("chat_messages_chat_id_id_key")),
        sa.UniqueConstraint("uid", name=op.f("chat_messages_uid_key")),
    )
    op.create_index(
        "messages_by_client_id",
        "chat_messages",
        ["client_id", "chat_id"],
        postgresql_where=sa.text("client_id IS NOT NULL"),
    )
    op.create_index("messages_by_parent", "chat_messages", ["parent_id", "chat_id"])
    op.create_index("messages_by_session", "chat_messages", ["session_id", "id"])
    op.create_index(
        "messages_in_bin", "chat_messages", ["deleted_at"], postgresql_where=sa.text("deleted_at IS NOT NULL")
    )
    op.create_index(
        "one_active_child", "chat_messages", ["parent_id"], unique=True, postgresql_where=sa.text("is_active")
    )
    op.create_index(
        "one_root", "chat_messages", ["chat_id"], unique=True, postgresql_where=sa.text("parent_id IS NULL")
    )
    op.create_table(
        "notes",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(collation="C"), nullable=False),
        sa.Column("revision", sa.Integer(), server_default="0", nullable=False),
        sa.Column("edition", sa.Integer(), server_default="0", nullable=False),
        sa.Column("served_edition", sa.Integer(), server_default="0", nullable=False),
        sa.Column("served_chunks", sa.Integer(), server_default="0", nullable=False),
        sa.Column("serve_by", sa.DateTime(timezone=True)),
        sa.Column("rebuild", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("error", sa.Text()),
        sa.Column("updated_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("deleted_at", sa.DateTime(timezone=True)),
        sa.ForeignKeyConstraint(["owner"], ["note_owners.owner"], name=op.f("notes_owner_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("notes_pkey")),
        sa.UniqueConstraint("owner", "path", name=op.f("notes_owner_path_key")),
    )
    op.create_index(
        "notes_by_serve_by", "notes", ["serve_by"], postgresql_where=sa.text("serve_by IS NOT NULL")
    )
    op.create_table(
        "note_chunks",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("note_id", sa.BigInteger(), nullable=False),
        sa.Column("edition", sa.Integer(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("model", sa.Text()),
        sa.Column("vector", sa.LargeBinary()),
        sa.ForeignKeyConstraint(["note_id"], ["notes.id"], name=op.f("note_chunks_note_id_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("note_chunks_pkey")),
        sa.UniqueConstraint(
            "note_id", "edition", "position", name=op.f("note_chunks_note_id_edition_position_key")
        ),
    )
    op.create_table(
        "note_revisions",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("note_id", sa.BigInteger(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("deleted", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("stored_bytes", sa.Integer(), nullable=False),
        sa.Column("file", sa.LargeBinary()),
        sa.Column("text", sa.Text()),
        sa.Column("given_tags", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("tags", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("tag_keys", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.CheckConstraint("author IN ('user', 'agent')", name=op.f("note_revisions_author")),
        sa.ForeignKeyConstraint(
            ["note_id"], ["notes.id"], name=op.f("note_revisions_note_id_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("note_revisions_pkey")),
        sa.UniqueConstraint("note_id", "revision", name=op.f("note_revisions_note_id_revision_key")),
    )
    op.create_table(
        "note_tasks",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("subject_id", sa.BigInteger(), nullable=False),
        sa.Column("note_id", sa.BigInteger()),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("claim", sa.Uuid()),
        sa.CheckConstraint(
            "kind IN ('read', 'chunk', 'keywords', 'vector', 'drop')", name=op.f("note_tasks_kind")
        ),
        sa.ForeignKeyConstraint(
            ["note_id"], ["notes.id"], name=op.f("note_tasks_note_id_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("kind", "subject_id", name=op.f("note_tasks_pkey")),
    )
    op.create_index("note_tasks_by_note", "note_tasks", ["note_id", "kind"])
    op.create_index("note_tasks_in_turn", "note_tasks", ["kind", "owner", "due_at", "subject_id"])
    op.create_table(
        "summaries",
        sa.Column("message_id", sa.BigInteger(), nullable=False),
        sa.Column("content", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.ForeignKeyConstraint(
            ["message_id"], ["chat_messages.id"], name=op.f("summaries_message_id_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("message_id", name=op.f("summaries_pkey")),
    )
    op.create_table(
        "turns",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("chat_id", sa.BigInteger(), nullable=False),
        sa.Column("question_id", sa.BigInteger(), nullable=False),
        sa.Column("answer_id", sa.BigInteger()),
        sa.Column("session_id", sa.Uuid(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("params", postgresql.JSONB(), nullable=False),
        sa.Column("custom_data", postgresql.JSONB()),
        sa.Column("request_id", sa.Text()),
        sa.Column("idempotency_key", sa.LargeBinary()),
        sa.Column("request_hash", sa.LargeBinary()),
        sa.Column("status", sa.Text(), server_default="queued", nullable=False),
        sa.Column("attempt", sa.Integer(), server_default="0", nullable=False),
        sa.Column("lost_attempts", sa.Integer(), server_default="0", nullable=False),
        sa.Column("lease_until", sa.DateTime(timezone=True)),
        sa.Column("abort_requested_at", sa.DateTime(timezone=True)),
        sa.Column("keep", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("result", postgresql.JSONB()),
        sa.Column("error", postgresql.JSONB()),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("queued_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
        sa.CheckConstraint(
            "(status IN ('queued', 'running')) = (answer_id IS NULL)", name=op.f("turns_ends_with_answer")
        ),
        sa.CheckConstraint(
            "status IN ('queued', 'running', 'done', 'aborted', 'failed')", name=op.f("turns_status")
        ),
        sa.ForeignKeyConstraint(
            ["answer_id"], ["chat_messages.id"], name=op.f("turns_answer_id_fkey"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["chat_id"], ["chats.id"], name=op.f("turns_chat_id_fkey"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["question_id"], ["chat_messages.id"], name=op.f("turns_question_id_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("turns_pkey")),
    )
    op.create_index(
        "live_turns_by_user",
        "turns",
        ["user_id"],
        postgresql_where=sa.text("status IN ('queued', 'running')"),
    )
    op.create_index(
        "one_live_turn",
        "turns",
        ["chat_id"],
        unique=True,
        postgresql_where=sa.text("status IN ('queued', 'running')"),
    )
    op.create_index(
        "turns_by_answer", "turns", ["answer_id"], postgresql_where=sa.text("answer_id IS NOT NULL")
    )
    op.create_index("turns_by_chat", "turns", ["chat_id"])
    op.create_index(
        "turns_by_idempotency_key",
        "turns",
        ["idempotency_key"],
        unique=True,
        postgresql_where=sa.text("idempotency_key IS NOT NULL"),
    )
    op.create_index("turns_by_question", "turns", ["question_id"])
    op.create_index("turns_by_user", "turns", ["user_id", "created_at"])
