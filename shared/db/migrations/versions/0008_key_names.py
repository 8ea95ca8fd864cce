"""Lets an API key have a name and an expiry."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("api_keys", sa.Column("name", sa.Text))
    op.add_column("api_keys", sa.Column("expires_at", sa.DateTime(timezone=True)))
