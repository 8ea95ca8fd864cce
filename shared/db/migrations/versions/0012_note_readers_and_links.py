"""Gives notes their readers, URL and title, and chunks their page."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("notes", sa.Column("readers", sa.ARRAY(sa.Text), nullable=False, server_default="{}"))
    for name in ("url", "title"):
        op.add_column("notes", sa.Column(f"given_{name}", sa.Text))
        op.add_column("note_revisions", sa.Column(name, sa.Text))
    op.add_column("note_chunks", sa.Column("page", sa.Integer))
