"""Gives each worker one lease, in place of one for each turn. A turn that is running is taken over."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "workers",
        sa.Column("id", sa.Uuid, primary_key=True),
        sa.Column("lease_until", sa.DateTime(timezone=True), nullable=False),
        sa.Column("takes_turns_until", sa.DateTime(timezone=True), nullable=False),
        sa.Column("terms", JSONB, nullable=False),
        sa.Column("preamble_tokens", JSONB, nullable=False),
        prefixes=["UNLOGGED"],
    )
    op.drop_column("turns", "lease_until")
    op.add_column("turns", sa.Column("worker_id", sa.Uuid))
    op.create_index("turns_by_worker", "turns", ["worker_id"], postgresql_where="worker_id IS NOT NULL")
