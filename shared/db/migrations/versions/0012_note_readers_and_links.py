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
    op.add_column("notes", sa.Column("outdated", sa.Boolean, nullable=False, server_default=sa.false()))
    # Only files that the indexer reads, and texts with front matter, can gain a link or pages.
    op.execute(r"""
        UPDATE notes SET outdated = true FROM note_revisions r
        WHERE (r.note_id, r.revision) = (notes.id, notes.revision) AND notes.deleted_at IS NULL
            AND (r.file IS NOT NULL OR substr(r.text, 1, 1000) ~ '^\s*---')
    """)
    op.create_index("outdated_notes", "notes", ["id"], postgresql_where=sa.text("outdated"))
