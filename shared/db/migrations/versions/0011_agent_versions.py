"""Adds agents' stored versions, and to messages and the ledger the version that each row came from."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "agent_versions",
        sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
        sa.Column("owner", sa.Text),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("definition", JSONB, nullable=False),
        sa.Column("author", sa.Text),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now()),
        sa.UniqueConstraint("owner", "name", "version"),
    )
    op.create_table(
        "org_agents",
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("published_id", sa.BigInteger, sa.ForeignKey("agent_versions.id"), index=True),
        sa.Column("draft", sa.Integer),
        sa.Column("successor", sa.Text),
    )
    op.create_table(
        "catalogue_revisions",
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("revision", sa.Uuid, nullable=False),
    )
    for table in ("agent_versions", "org_agents", "catalogue_revisions"):
        op.execute(f"""
            CREATE TRIGGER check_owner AFTER INSERT ON {table} FOR EACH ROW
            EXECUTE FUNCTION check_owner('owner', true)
        """)
    for table in ("chat_messages", "ledger"):
        op.add_column(table, sa.Column("agent_version", sa.Integer))
        op.add_column(table, sa.Column("agent_source", sa.Text))
