"""Adds the recipes of model requests, replay jobs, and a user's consent to both on a rating."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("feedback", sa.Column("share", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("jobs", sa.Column("options", JSONB()))
    op.drop_constraint(op.f("jobs_kind"), "jobs")
    op.create_check_constraint(op.f("jobs_kind"), "jobs", "kind IN ('export', 'import', 'replay')")
    op.drop_constraint(op.f("ledger_purpose"), "ledger")
    purposes = "'answer', 'summary', 'embedding', 'rerank', 'replay'"
    op.create_check_constraint(op.f("ledger_purpose"), "ledger", f"purpose IN ({purposes})")

    op.create_table(
        "request_recipes",
        sa.Column("turn_id", sa.Uuid(), sa.ForeignKey("turns.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("call_id", sa.Uuid(), primary_key=True),
        sa.Column("recipe", sa.Text(), nullable=False),
    )
    op.create_table(
        "request_texts",
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("content", sa.Text(), nullable=False),
        sa.Column("chat_id", sa.BigInteger(), sa.ForeignKey("chats.id", ondelete="CASCADE")),
        sa.Column("org", sa.Text(), sa.ForeignKey("orgs.org", ondelete="CASCADE")),
    )
    op.create_index(
        "request_texts_by_chat", "request_texts", ["chat_id"], postgresql_where="chat_id IS NOT NULL"
    )
    op.create_index("request_texts_by_org", "request_texts", ["org"], postgresql_where="org IS NOT NULL")
    op.create_table(
        "replay_cases",
        sa.Column("job_id", sa.Uuid(), sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("position", sa.Integer(), primary_key=True),
        sa.Column("turn_id", sa.Uuid(), sa.ForeignKey("turns.id", ondelete="CASCADE"), nullable=False),
        sa.Column("line", sa.Text()),
    )
    op.create_index("replay_cases_by_turn_id", "replay_cases", ["turn_id"])
