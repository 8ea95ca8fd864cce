"""What the second release adds, one function a topic."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _memory()


def _memory() -> None:
    op.add_column("summaries", sa.Column("budget", sa.Integer(), server_default="0", nullable=False))
    op.add_column("summaries", sa.Column("forced_by", sa.Text(), server_default="", nullable=False))
    op.drop_constraint("summaries_pkey", "summaries")
    op.create_primary_key("summaries_pkey", "summaries", ["message_id", "budget", "forced_by"])
    op.add_column("chats", sa.Column("timezone", sa.Text(), server_default="UTC", nullable=False))
    op.create_index(
        "rolled_back_messages", "chat_messages", ["chat_id", "id"], postgresql_where=sa.text("rolled_back")
    )
