"""The table of attachments. A message lists its attachments in `chat_messages.attachments`.

Locks are taken in this order: a chat, the user's row in `note_owners`, then attachments by id.
"""

from sqlalchemy import Column, Index, Integer, LargeBinary, Table, Text, Uuid, text

from shared.db.columns import Time, metadata, stamp

attachments = Table(
    "attachments",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("user_id", Text, nullable=False, index=True),
    Column("name", Text, nullable=False),
    Column("media_type", Text, nullable=False),
    Column("size", Integer, nullable=False),
    Column("file", LargeBinary, nullable=False),
    # What a model is given: an image scaled down, or a document's text as UTF-8.
    Column("for_model", LargeBinary, nullable=False),
    Column("for_model_type", Text, nullable=False),
    Column("tokens", Integer, nullable=False),
    # Which parts of a document are not in its text, and why.
    Column("unread", Text),
    # What this row adds to its user's `note_owners.stored_bytes`.
    Column("stored_bytes", Integer, nullable=False),
    stamp("created_at"),
    # When the row is removed unless a message uses it. Null once a message was found to use it.
    Column("expires_at", Time),
    Index("attachments_by_expiry", "expires_at", postgresql_where=text("expires_at IS NOT NULL")),
)
