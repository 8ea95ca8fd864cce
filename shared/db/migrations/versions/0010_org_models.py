"""Lets an organisation have models of its own, and marks the calls that their keys paid for."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "org_models",
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("definition", JSONB, nullable=False),
        sa.Column("encrypted_key", sa.Text, nullable=False),
    )
    op.execute(
        "CREATE TRIGGER check_owner AFTER INSERT ON org_models "
        "FOR EACH ROW EXECUTE FUNCTION check_owner('owner', true)"
    )
    op.add_column("ledger", sa.Column("own_model", sa.Boolean, nullable=False, server_default=sa.false()))
