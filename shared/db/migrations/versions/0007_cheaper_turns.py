"""Drops or narrows what every turn pays for and no query needs."""

from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.drop_column("allowances", "turns_admitted")
    op.drop_index("rolled_back_messages")
    for name in ("live_turns_by_status", "live_turns_by_user", "live_turns_by_org", "turns_by_chat"):
        op.drop_index(name)
    working, parked = "status IN ('queued', 'running')", "status IN ('held', 'waiting')"
    op.create_index("turns_by_chat", "turns", ["chat_id", "created_at"])
    op.create_index("working_turns", "turns", ["user_id"], postgresql_where=working)
    op.create_index(
        "working_turns_by_org", "turns", ["org"], postgresql_where=f"{working} AND org IS NOT NULL"
    )
    op.create_index("parked_turns", "turns", ["status_since"], postgresql_where=parked)
