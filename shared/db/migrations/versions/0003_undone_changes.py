"""Records which notes an undo has restored, so that the chat's model can be told."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "undone_changes",
        sa.Column("chat_id", sa.BigInteger, sa.ForeignKey("chats.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("note_id", sa.BigInteger, sa.ForeignKey("notes.id", ondelete="CASCADE"), primary_key=True),
    )
    op.create_index("undone_changes_by_note_id", "undone_changes", ["note_id"])
