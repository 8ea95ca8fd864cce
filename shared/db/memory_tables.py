"""The tables of what an agent carries from one of a user's chats into another."""

from sqlalchemy import Boolean, Column, ForeignKey, Index, Table, Text, Uuid, false, text

from shared.db.columns import metadata, stamp
from shared.db.tables import chat_messages, turns

# A row that no longer counts stays until its message or its turn is erased, for an undo or an inspection.
memories = Table(
    "memories",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("user_id", Text, nullable=False),
    Column("text", Text, nullable=False),
    # The message that it came from, if any.
    Column("message_id", ForeignKey(chat_messages.c.id, ondelete="CASCADE")),
    # Whether the turn that wrote that message was undone.
    Column("undone", Boolean, nullable=False, server_default=false()),
    # The turn that called `forget` on it.
    Column("forgotten_by", ForeignKey(turns.c.id, ondelete="CASCADE")),
    stamp("created_at"),
    Index("memories_by_user", "user_id", "created_at", "id"),
    Index("memories_by_message", "message_id", postgresql_where=text("message_id IS NOT NULL")),
    Index("memories_by_forgetter", "forgotten_by", postgresql_where=text("forgotten_by IS NOT NULL")),
)

# The messages that a turn's `search_chats` has quoted, so that erasing one erases the quotation too.
chat_quotes = Table(
    "chat_quotes",
    metadata,
    Column("message_id", ForeignKey(chat_messages.c.id, ondelete="CASCADE"), primary_key=True),
    Column("turn_id", ForeignKey(turns.c.id, ondelete="CASCADE"), primary_key=True, index=True),
)
