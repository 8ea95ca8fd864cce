"""Links a sub-agent's turn and chat to their parents, and adds the status `delegating`."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    for table, id_type in (("turns", sa.Uuid()), ("chats", sa.BigInteger())):
        op.add_column(
            table, sa.Column("parent_id", id_type, sa.ForeignKey(f"{table}.id", ondelete="CASCADE"))
        )
        op.create_index(
            f"{table}_by_parent", table, ["parent_id"], postgresql_where=sa.text("parent_id IS NOT NULL")
        )
    op.add_column("chats", sa.Column("parent_message_id", sa.BigInteger()))
    op.drop_constraint(op.f("turns_status"), "turns", type_="check")
    statuses = "'held', 'queued', 'running', 'waiting', 'delegating', 'done', 'aborted', 'failed'"
    op.create_check_constraint(op.f("turns_status"), "turns", f"status IN ({statuses})")
