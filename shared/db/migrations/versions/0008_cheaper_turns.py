"""Drops or narrows what every turn pays for and no query needs."""

from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.drop_column("allowances", "turns_admitted")
    op.drop_index("rolled_back_messages")
    op.drop_index("turns_by_chat")
    op.create_index("turns_by_chat", "turns", ["chat_id", "created_at"])
