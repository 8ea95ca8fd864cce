"""What the second release adds, one function a topic."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _memory()
    _notes()
    _titles()
    _index()
    _dialects()
    _files()
    _turns()
    _sweep()
    _owner_keys()
    _organisations()
    _credentials()
    _attachments()
    _undo()
    _feedback()
    _shares()
    _jobs()
    _cache_writes()
    _agents()
    _waiting()
    _protocols()
    _limits()
    _tenants()


def _memory() -> None:
    op.add_column("summaries", sa.Column("budget", sa.Integer(), server_default="0", nullable=False))
    op.add_column("summaries", sa.Column("forced_by", sa.Text(), server_default="", nullable=False))
    op.drop_constraint("summaries_pkey", "summaries")
    op.create_primary_key("summaries_pkey", "summaries", ["message_id", "budget", "forced_by"])
    op.add_column("chats", sa.Column("timezone", sa.Text(), server_default="UTC", nullable=False))
    op.create_index(
        "rolled_back_messages", "chat_messages", ["chat_id", "id"], postgresql_where=sa.text("rolled_back")
    )


def _sweep() -> None:
    op.create_table(
        "last_sweep",
        sa.Column("id", sa.Boolean(), primary_key=True),
        sa.Column("swept_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("trusted_from", sa.DateTime(timezone=True), nullable=False),
        sa.CheckConstraint("id", name="one_sweep"),
        prefixes=["UNLOGGED"],
    )


def _titles() -> None:
    """Takes a title for made if it reads like the chat's first question, and renews it if that is deleted."""

    def title_from(question: str) -> str:
        words = " ".join(question.lstrip()[:240].split())
        return words if len(words) <= 60 else words[:59].rstrip() + "…"

    op.add_column(
        "chats", sa.Column("title_is_given", sa.Boolean(), server_default=sa.false(), nullable=False)
    )
    chats = sa.table("chats", *map(sa.column, ["id", "title", "title_is_given"]))
    messages = sa.table("chat_messages", *map(sa.column, ["id", "chat_id", "role", "content", "deleted_at"]))
    first = (
        sa.select(sa.func.left(sa.func.ltrim(messages.c.content, " \t\r\n"), 1000))
        .where(messages.c.chat_id == chats.c.id, messages.c.role == "user")
        .order_by(messages.c.id)
        .limit(1)
    )
    first_visible = first.where(messages.c.deleted_at.is_(None))
    titled = sa.select(chats.c.id, chats.c.title, first.scalar_subquery(), first_visible.scalar_subquery())
    titled = titled.where(chats.c.title.is_not(None)).order_by(chats.c.id).limit(1000)
    conn, after = op.get_bind(), 0
    while rows := conn.execute(titled.where(chats.c.id > sa.literal(after, sa.BigInteger))).all():
        for after, title, question, visible in rows:
            chat = chats.update().where(chats.c.id == sa.literal(after, sa.BigInteger))
            if question is None or title != title_from(question):
                conn.execute(chat.values(title_is_given=True))
            elif visible != question:
                conn.execute(chat.values(title=visible and title_from(visible)))


def _index() -> None:
    op.add_column("note_tasks", sa.Column("tries", sa.Integer(), server_default="0", nullable=False))
    kinds = op.f("note_collections_kind")
    op.drop_constraint(kinds, "note_collections")
    op.create_check_constraint(kinds, "note_collections", "kind IN ('keywords', 'vector', 'previous')")


def _dialects() -> None:
    op.add_column(
        "chats", sa.Column("list_had_history", sa.Boolean(), server_default="false", nullable=False)
    )


def _notes() -> None:
    op.add_column("note_owners", sa.Column("rebuild_day", sa.Date()))
    op.add_column("note_owners", sa.Column("rebuilds", sa.Integer(), server_default="0", nullable=False))
    # In one statement, so that the long texts that are there already are not compressed either.
    op.execute("""
        ALTER TABLE note_revisions
        ADD original bytea,
        ADD long_text bytea GENERATED ALWAYS AS (
            CASE WHEN octet_length(text) > 131072
            THEN decode(replace(text, chr(92), repeat(chr(92), 2)), 'escape') END
        ) STORED,
        ALTER file SET STORAGE EXTERNAL,
        ALTER original SET STORAGE EXTERNAL,
        ALTER long_text SET STORAGE EXTERNAL
    """)
    op.create_table(
        "upload_pieces",
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("bytes", sa.LargeBinary(), nullable=False),
        prefixes=["UNLOGGED"],
    )
    op.execute("ALTER TABLE upload_pieces ALTER bytes SET STORAGE EXTERNAL")
    for name, column, condition in (
        ("messages_by_source", "sources", "sources <> '[]'"),
        ("messages_by_call", "tool_calls", "tool_calls IS NOT NULL"),
    ):
        op.create_index(
            name,
            "chat_messages",
            [column],
            postgresql_using="gin",
            postgresql_ops={column: "jsonb_path_ops"},
            postgresql_where=sa.text(condition),
        )


def _files() -> None:
    op.add_column("note_revisions", sa.Column("unread", sa.Text()))


def _turns() -> None:
    """Moves four columns into the spec. The first release's services are stopped, so none reads them."""
    op.add_column("turns", sa.Column("spec", JSONB()))
    op.execute("""
        UPDATE turns SET spec = jsonb_build_object(
            'agent', 'default', 'model', model, 'params', params, 'timezone', 'UTC',
            'custom_data', custom_data, 'request_id', request_id
        )
    """)
    op.alter_column("turns", "spec", nullable=False)
    for name in ("model", "params", "custom_data", "request_id"):
        op.drop_column("turns", name)
    op.alter_column("turns", "queued_at", new_column_name="status_since")
    op.add_column("turns", sa.Column("time_run", sa.Interval(), server_default="00:00:00", nullable=False))

    live = sa.text("ended_at IS NULL")
    op.drop_index("live_turns_by_user")
    op.create_index("live_turns_by_user", "turns", ["user_id"], postgresql_where=live)
    op.create_index("live_turns_by_status", "turns", ["status", "status_since"], postgresql_where=live)

    op.add_column("chat_messages", sa.Column("broken_calls", JSONB()))
    op.add_column("chat_messages", sa.Column("results_shown", JSONB()))
    op.execute("""
        UPDATE chat_messages SET broken_calls = metadata -> 'broken_calls'
        WHERE session_id IN (SELECT session_id FROM turns WHERE ended_at IS NULL)
    """)


def _owner_keys() -> None:
    """Escapes the rare name that holds an owner key's separator, which would put it in an organisation."""
    for table in ("chats", "turns", "ledger", "api_keys"):
        op.execute(f"UPDATE {table} SET user_id = chr(31) || user_id WHERE strpos(user_id, chr(31)) > 0")
    # In one statement, at whose end the foreign key holds again.
    op.execute("""
        WITH owners AS (UPDATE note_owners SET owner = chr(31) || owner WHERE strpos(owner, chr(31)) > 0),
            tasks AS (UPDATE note_tasks SET owner = chr(31) || owner WHERE strpos(owner, chr(31)) > 0)
        UPDATE notes SET owner = chr(31) || owner WHERE strpos(owner, chr(31)) > 0
    """)
    op.execute("""
        INSERT INTO note_tasks (kind, subject_id, note_id, owner)
        SELECT kind, c.id, n.id, n.owner
        FROM notes n JOIN note_chunks c ON c.note_id = n.id, unnest(ARRAY['keywords', 'vector']) AS kind
        WHERE strpos(n.owner, chr(31)) > 0
        ON CONFLICT DO NOTHING
    """)


def _organisations() -> None:
    org = "CASE WHEN strpos(user_id, chr(31)) > 1 THEN split_part(user_id, chr(31), 1) END"
    for table in ("turns", "ledger", "api_keys"):
        op.add_column(table, sa.Column("org", sa.Text(), sa.Computed(org, persisted=True)))
    in_an_org = sa.text("org IS NOT NULL")
    op.create_index("turns_by_org", "turns", ["org", "created_at"], postgresql_where=in_an_org)
    op.create_index("live_turns_by_org", "turns", ["org"], postgresql_where=sa.text("ended_at IS NULL"))
    op.create_index("ledger_by_org", "ledger", ["org", "created_at"], postgresql_where=in_an_org)
    op.create_index("api_keys_by_org", "api_keys", ["org"], postgresql_where=in_an_org)
    op.create_table(
        "audit_log",
        sa.Column("id", sa.BigInteger(), sa.Identity(), primary_key=True),
        sa.Column("at", sa.DateTime(timezone=True), server_default=sa.func.now(), nullable=False),
        sa.Column("actor", sa.Text()),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("org", sa.Text()),
    )
    op.create_index("audit_log_by_org", "audit_log", ["org", "id"])


def _attachments() -> None:
    op.create_table(
        "attachments",
        sa.Column("id", sa.Uuid(), primary_key=True),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("media_type", sa.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("file", sa.LargeBinary(), nullable=False),
        sa.Column("for_model", sa.LargeBinary(), nullable=False),
        sa.Column("for_model_type", sa.Text(), nullable=False),
        sa.Column("tokens", sa.Integer(), nullable=False),
        sa.Column("unread", sa.Text()),
        sa.Column("stored_bytes", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.func.now(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True)),
    )
    # Not compressed, so that Postgres can cut a piece out without reading all that comes before.
    op.execute(
        "ALTER TABLE attachments ALTER file SET STORAGE EXTERNAL, ALTER for_model SET STORAGE EXTERNAL"
    )
    op.create_index("attachments_by_user_id", "attachments", ["user_id"])
    expires = sa.text("expires_at IS NOT NULL")
    op.create_index("attachments_by_expiry", "attachments", ["expires_at"], postgresql_where=expires)

    op.add_column("chat_messages", sa.Column("attachments", JSONB()))
    has_some = sa.text("attachments IS NOT NULL")
    op.create_index(
        "messages_with_attachments", "chat_messages", ["chat_id", "id"], postgresql_where=has_some
    )
    op.create_index(
        "messages_by_attachment",
        "chat_messages",
        ["attachments"],
        postgresql_using="gin",
        postgresql_ops={"attachments": "jsonb_path_ops"},
        postgresql_where=has_some,
    )


def _undo() -> None:
    op.create_table(
        "note_changes",
        sa.Column(
            "note_id", sa.BigInteger(), sa.ForeignKey("notes.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("revision", sa.Integer(), primary_key=True),
        sa.Column("turn_id", sa.Uuid(), sa.ForeignKey("turns.id", ondelete="CASCADE"), nullable=False),
    )
    op.create_index("note_changes_by_turn_id", "note_changes", ["turn_id"])


def _feedback() -> None:
    message = sa.ForeignKey("chat_messages.id", ondelete="CASCADE")
    op.create_table(
        "feedback",
        sa.Column("message_id", sa.BigInteger(), message, primary_key=True),
        sa.Column("rating", sa.Text(), nullable=False),
        sa.Column("comment", sa.Text()),
        sa.Column("rated_at", sa.DateTime(timezone=True), server_default=sa.func.now(), nullable=False),
        sa.CheckConstraint("rating IN ('up', 'down')", name=op.f("feedback_rating")),
    )
    op.create_index("feedback_by_time", "feedback", ["rated_at", "message_id"])


def _shares() -> None:
    op.create_table(
        "shares",
        sa.Column("id", sa.Uuid(), primary_key=True),
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("chat_id", sa.BigInteger(), sa.ForeignKey("chats.id", ondelete="CASCADE"), nullable=False),
        sa.Column("audience", sa.Text(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("message_ids", sa.ARRAY(sa.BigInteger()), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.func.now(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True)),
        sa.UniqueConstraint("token", name=op.f("shares_token_key")),
        sa.CheckConstraint("audience IN ('org', 'anyone')", name=op.f("shares_audience")),
    )
    op.create_index("shares_by_user_id", "shares", ["user_id"])
    op.create_index("shares_by_chat_id", "shares", ["chat_id"])


def _jobs() -> None:
    op.create_table(
        "jobs",
        sa.Column("id", sa.Uuid(), primary_key=True),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("admin", sa.Boolean(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("attempt", sa.Integer(), server_default="0", nullable=False),
        sa.Column("lost_attempts", sa.Integer(), server_default="0", nullable=False),
        sa.Column("lease_until", sa.DateTime(timezone=True)),
        sa.Column("progress", JSONB(), server_default="{}", nullable=False),
        sa.Column("error", JSONB()),
        sa.Column("size", sa.BigInteger()),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.func.now(), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
        sa.Column("expires_at", sa.DateTime(timezone=True)),
        sa.CheckConstraint("kind IN ('export', 'import')", name=op.f("jobs_kind")),
        sa.CheckConstraint(
            "status IN ('uploading', 'queued', 'running', 'done', 'failed')", name=op.f("jobs_status")
        ),
    )
    op.create_index("jobs_by_user_id", "jobs", ["user_id"])
    op.create_index("live_jobs", "jobs", ["created_at"], postgresql_where=sa.text("ended_at IS NULL"))
    op.create_index("jobs_by_expiry", "jobs", ["expires_at"])
    op.create_table(
        "job_pieces",
        sa.Column("job_id", sa.Uuid(), sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("position", sa.Integer(), primary_key=True),
        sa.Column("bytes", sa.LargeBinary(), nullable=False),
    )
    # Most files are ZIPs, which Postgres would try in vain to compress.
    op.execute("ALTER TABLE job_pieces ALTER bytes SET STORAGE EXTERNAL")
    op.add_column("chats", sa.Column("origin", sa.Text()))
    imported = sa.text("origin IS NOT NULL")
    op.create_index("chats_by_origin", "chats", ["user_id", "origin"], postgresql_where=imported)


def _credentials() -> None:
    op.add_column("turns", sa.Column("credentials", JSONB()))
    op.create_check_constraint("ends_without_credentials", "turns", "ended_at IS NULL OR credentials IS NULL")


def _cache_writes() -> None:
    op.add_column("ledger", sa.Column("cache_write_tokens", sa.Integer(), server_default="0", nullable=False))


def _agents() -> None:
    for table in ("chats", "chat_messages", "ledger"):
        op.add_column(table, sa.Column("agent", sa.Text()))
    op.add_column("chat_messages", sa.Column("parts", JSONB()))


def _protocols() -> None:
    op.add_column("turns", sa.Column("waits", JSONB(), server_default="[]", nullable=False))
    is_unstored = sa.Computed("""spec @> '{"store": false}'""", persisted=True)
    op.add_column("turns", sa.Column("is_unstored", sa.Boolean(), is_unstored))
    op.create_index("unstored_turns", "turns", ["ended_at"], postgresql_where=sa.text("is_unstored"))


def _waiting() -> None:
    op.alter_column("turns", "question_id", nullable=True)
    op.add_column("turns", sa.Column("held_question", JSONB()))
    op.add_column("turns", sa.Column("waiting_for", JSONB()))
    for name, rule in [
        ("turns_status", "status IN ('held', 'queued', 'running', 'waiting', 'done', 'aborted', 'failed')"),
        ("turns_ends_with_answer", "(ended_at IS NULL OR question_id IS NULL) = (answer_id IS NULL)"),
    ]:
        op.drop_constraint(op.f(name), "turns")
        op.create_check_constraint(op.f(name), "turns", rule)
    op.drop_index("one_live_turn")
    for name, columns, condition in [
        ("one_live_turn", ["chat_id"], "question_id IS NOT NULL"),
        ("held_turns", ["chat_id", "created_at"], "question_id IS NULL"),
        ("turns_to_abort", ["abort_requested_at"], "abort_requested_at IS NOT NULL"),
    ]:
        where = sa.text(f"ended_at IS NULL AND {condition}")
        op.create_index(name, "turns", columns, unique=name == "one_live_turn", postgresql_where=where)
    op.create_table(
        "call_states",
        sa.Column("turn_id", sa.Uuid(), sa.ForeignKey("turns.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("call_id", sa.Text(), primary_key=True),
        sa.Column("decision", JSONB()),
        sa.Column("started", sa.Boolean(), server_default=sa.false(), nullable=False),
    )
    # The first release marked no call, so any call of a live turn may have started.
    op.execute("""
        INSERT INTO call_states (turn_id, call_id, started)
        SELECT DISTINCT t.id, call ->> 'id', true
        FROM turns t JOIN chat_messages m USING (session_id), jsonb_array_elements(m.tool_calls) call
        WHERE t.ended_at IS NULL
    """)


def _limits() -> None:
    purposes = op.f("ledger_purpose")
    op.drop_constraint(purposes, "ledger")
    op.create_check_constraint(purposes, "ledger", "purpose IN ('answer', 'summary', 'embedding', 'rerank')")
    op.create_table(
        "allowances",
        sa.Column("owner", sa.Text(), primary_key=True),
        sa.Column("by_operator", JSONB(), server_default="{}", nullable=False),
        sa.Column("by_admin", JSONB(), server_default="{}", nullable=False),
        sa.Column("turns_admitted", sa.BigInteger(), server_default="0", nullable=False),
    )
    op.create_table(
        "spending",
        sa.Column("owner", sa.Text(), primary_key=True),
        sa.Column("whole_org", sa.Boolean(), primary_key=True),
        sa.Column("day", sa.Date(), primary_key=True),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("cost", sa.Numeric(), nullable=False),
    )
    # The first release had no organisations, so there are only users to count for.
    op.execute("""
        INSERT INTO spending (owner, whole_org, day, tokens, cost)
        SELECT user_id, false, CAST(created_at AT TIME ZONE 'UTC' AS date) AS day,
            sum(prompt_tokens + completion_tokens), coalesce(sum(CAST(cost AS numeric)), 0)
        FROM ledger WHERE user_id IS NOT NULL AND status <> 'started' GROUP BY user_id, day
    """)
    org = "CASE WHEN strpos(user_id, chr(31)) > 1 THEN split_part(user_id, chr(31), 1) END"
    op.create_table(
        "turn_starts",
        sa.Column("id", sa.BigInteger(), sa.Identity(), primary_key=True),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("org", sa.Text(), sa.Computed(org, persisted=True)),
        sa.Column("at", sa.DateTime(timezone=True), server_default=sa.func.now(), nullable=False),
    )
    op.create_index("turn_starts_by_user", "turn_starts", ["user_id", "at"])
    in_an_org = sa.text("org IS NOT NULL")
    op.create_index("turn_starts_by_org", "turn_starts", ["org", "at"], postgresql_where=in_an_org)


def _tenants() -> None:
    tenant = "coalesce(nullif(left(owner, strpos(owner, chr(31))), ''), owner)"
    for table in ("note_owners", "note_tasks"):
        op.add_column(table, sa.Column("tenant", sa.Text(), sa.Computed(tenant, persisted=True)))
    op.create_index("note_owners_by_tenant", "note_owners", ["tenant"])
    op.create_index("note_tasks_by_tenant", "note_tasks", ["kind", "tenant", "owner", "due_at"])
