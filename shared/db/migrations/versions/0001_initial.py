"""The initial schema."""

from alembic import op

from shared.db.columns import metadata

revision = "0001"
down_revision = None


def upgrade() -> None:
    metadata.create_all(op.get_bind())
