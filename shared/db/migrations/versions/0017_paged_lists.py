"""Adds the indexes with which a page of a list is read without reading the whole list."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.create_index("audit_log_by_action", "audit_log", ["action", "org", "id"])
    op.create_index("shares_by_time", "shares", ["created_at", "id"])
    op.create_index("api_keys_by_time", "api_keys", ["created_at", "id"])
    for name, table, columns, condition in (
        ("shared_feedback", "feedback", ["rated_at", "message_id"], "share"),
        ("failed_deliveries", "webhook_deliveries", ["created_at", "id"], "status = 'failed'"),
        ("deliveries_about_notes", "webhook_deliveries", ["user_id"], "ids ? 'path'"),
    ):
        op.create_index(name, table, columns, postgresql_where=sa.text(condition))
