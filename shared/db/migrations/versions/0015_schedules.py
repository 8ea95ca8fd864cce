"""Adds schedules and the record of their runs."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0015"
down_revision = "0014"

_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "schedules",
        sa.Column("id", sa.Uuid, primary_key=True),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("key_id", sa.Text),
        sa.Column("groups", sa.ARRAY(sa.Text), nullable=False, server_default="{}"),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("cron", sa.Text),
        sa.Column("at", _TIME),
        sa.Column("timezone", sa.Text, nullable=False),
        sa.Column("agent", sa.Text),
        sa.Column("chat_id", sa.Uuid),
        sa.Column("next_at", _TIME),
        sa.Column("claimed_until", _TIME),
        sa.Column("pause_reason", JSONB),
        sa.Column("failures", sa.Integer, nullable=False, server_default="0"),
        sa.Column("created_at", _TIME, nullable=False, server_default=sa.func.now()),
        sa.CheckConstraint("(cron IS NULL) <> (at IS NULL)", name=op.f("schedules_cron_or_at")),
        sa.CheckConstraint(
            "pause_reason IS NULL OR next_at IS NULL", name=op.f("schedules_paused_is_never_due")
        ),
    )
    op.create_index("schedules_by_user_id", "schedules", ["user_id"])
    op.create_index("schedules_by_next_at", "schedules", ["next_at"], postgresql_where="next_at IS NOT NULL")
    op.create_index("schedules_by_chat", "schedules", ["chat_id"], postgresql_where="chat_id IS NOT NULL")
    op.execute(
        "CREATE TRIGGER check_owner AFTER INSERT ON schedules "
        "FOR EACH ROW EXECUTE FUNCTION check_owner('user_id', true)"
    )
    op.create_table(
        "schedule_runs",
        sa.Column(
            "schedule_id", sa.Uuid, sa.ForeignKey("schedules.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("due_at", _TIME, primary_key=True),
        sa.Column("turn_id", sa.Uuid),
        sa.Column("outcome", sa.Text),
        sa.Column("reason", JSONB),
        sa.CheckConstraint(
            "outcome IN ('done', 'aborted', 'failed', 'skipped')", name=op.f("schedule_runs_outcome")
        ),
    )
    op.create_index("open_runs", "schedule_runs", ["schedule_id"], postgresql_where="outcome IS NULL")
