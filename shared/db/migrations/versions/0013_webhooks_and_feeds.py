"""Adds the outbox of webhooks, and the tables of the feed."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0013"
down_revision = "0012"

_ORG_OF_USER = (
    "CASE WHEN strpos(user_id, chr(31)) > 1 THEN split_part(user_id, chr(31), 1) ELSE NULL::text END"
)
_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "webhook_subscriptions",
        sa.Column("type", sa.Text, primary_key=True),
        sa.Column("webhook", sa.Text, primary_key=True),
    )
    op.create_table(
        "webhook_deliveries",
        sa.Column("id", sa.Uuid, primary_key=True),
        sa.Column("webhook", sa.Text, nullable=False),
        sa.Column("type", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("org", sa.Text, sa.Computed(_ORG_OF_USER, persisted=True)),
        sa.Column("ids", JSONB, nullable=False),
        sa.Column("status", sa.Text, nullable=False, server_default="pending"),
        sa.Column("attempts", sa.Integer, nullable=False, server_default="0"),
        sa.Column("error", sa.Text),
        *(
            sa.Column(name, _TIME, nullable=False, server_default=sa.func.now())
            for name in ("created_at", "queued_at", "due_at")
        ),
        sa.CheckConstraint("status IN ('pending', 'delivered', 'failed')", name="status"),
        sa.Index("webhook_deliveries_by_user_id", "user_id"),
        sa.Index("pending_deliveries", "webhook", "due_at", postgresql_where=sa.text("status = 'pending'")),
        sa.Index("webhook_deliveries_by_time", "created_at", "id"),
        sa.Index("webhook_deliveries_by_org", "org", postgresql_where=sa.text("org IS NOT NULL")),
    )
    op.create_table(
        "feeds",
        sa.Column("id", sa.Uuid, primary_key=True),
        sa.Column("reader", sa.Text, sa.ForeignKey("users.user_id", ondelete="CASCADE"), nullable=False),
        sa.Column("gateway_id", sa.Uuid, nullable=False),
        sa.Column("lease_until", _TIME, nullable=False),
        sa.Column("administers", sa.Text),
        sa.Column("member_of", sa.Text, nullable=False),
        sa.Index("feeds_by_reader", "reader"),
        sa.Index("feeds_by_administers", "administers"),
        sa.Index("feeds_by_member_of", "member_of"),
        prefixes=["UNLOGGED"],
    )
    op.create_table(
        "feed_events",
        sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
        sa.Column("gateway_id", sa.Uuid, nullable=False),
        sa.Column("feed_id", sa.Uuid, nullable=False),
        sa.Column("type", sa.Text, nullable=False),
        sa.Column("ids", JSONB, nullable=False),
        sa.Column("created_at", _TIME, nullable=False, server_default=sa.func.now()),
        sa.Index("feed_events_by_gateway_id", "gateway_id"),
        prefixes=["UNLOGGED"],
    )
    op.create_table(
        "announced_budgets",
        sa.Column("digest", sa.LargeBinary, primary_key=True),
        sa.Column("resets_at", _TIME, nullable=False),
    )
