"""Adds memories, private chats, and the chunks and tasks by which chats are searched."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("chats", _flag("private"))
    op.create_table(
        "memories",
        sa.Column("id", sa.Uuid, primary_key=True),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("message_id", sa.BigInteger, _cascade("chat_messages.id")),
        _flag("undone"),
        sa.Column("forgotten_by", sa.Uuid, _cascade("turns.id")),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now()),
    )
    op.create_index("memories_by_user", "memories", ["user_id", "created_at", "id"])
    for name, column in (("memories_by_message", "message_id"), ("memories_by_forgetter", "forgotten_by")):
        op.create_index(name, "memories", [column], postgresql_where=f"{column} IS NOT NULL")
    op.execute(
        "CREATE TRIGGER check_owner AFTER INSERT ON memories "
        "FOR EACH ROW EXECUTE FUNCTION check_owner('user_id', true)"
    )

    op.add_column("users", _flag("searches_chats"))
    op.alter_column("note_chunks", "note_id", nullable=True)
    op.add_column("note_chunks", sa.Column("message_id", sa.BigInteger, _cascade("chat_messages.id")))
    op.create_index(
        "chunks_by_message",
        "note_chunks",
        ["message_id", "position"],
        unique=True,
        postgresql_where="message_id IS NOT NULL",
    )
    op.drop_constraint(op.f("note_tasks_kind"), "note_tasks")
    kinds = "'read', 'chunk', 'chat', 'keywords', 'vector', 'drop'"
    op.create_check_constraint(op.f("note_tasks_kind"), "note_tasks", f"kind IN ({kinds})")
    op.create_table(
        "chat_quotes",
        sa.Column("message_id", sa.BigInteger, _cascade("chat_messages.id"), primary_key=True),
        sa.Column("turn_id", sa.Uuid, _cascade("turns.id"), primary_key=True),
    )
    op.create_index("chat_quotes_by_turn_id", "chat_quotes", ["turn_id"])


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())


def _cascade(target: str) -> sa.ForeignKey:
    return sa.ForeignKey(target, ondelete="CASCADE")
