"""The tables behind the inspection and the replay of turns. Their rows go with their turn, chat or job."""

from sqlalchemy import Column, ForeignKey, Index, Integer, Table, Text, Uuid, delete, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.columns import metadata
from shared.db.owner_tables import orgs
from shared.db.tables import turns

# A `Recipe` for each model call of a turn.
request_recipes = Table(
    "request_recipes",
    metadata,
    Column("turn_id", ForeignKey("turns.id", ondelete="CASCADE"), primary_key=True),
    # The id of the call's row in the ledger.
    Column("call_id", Uuid, primary_key=True),
    Column("recipe", Text, nullable=False),
)

# What model requests held apart from stored messages. A row belongs to a chat or to an organisation. One
# with neither is the operator's configuration, as users in no organisation were sent it.
request_texts = Table(
    "request_texts",
    metadata,
    # A hash of the content and of whom it belongs to.
    Column("digest", Text, primary_key=True),
    # JSON, as text so that its keys keep their order.
    Column("content", Text, nullable=False),
    Column("chat_id", ForeignKey("chats.id", ondelete="CASCADE")),
    Column("org", ForeignKey(orgs.c.org, ondelete="CASCADE")),
    Index("request_texts_by_chat", "chat_id", postgresql_where=text("chat_id IS NOT NULL")),
    Index("request_texts_by_org", "org", postgresql_where=text("org IS NOT NULL")),
)

# One turn of a replay. The job's file is made of these rows, so it holds nothing of a turn that is erased.
replay_cases = Table(
    "replay_cases",
    metadata,
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("turn_id", ForeignKey("turns.id", ondelete="CASCADE"), nullable=False, index=True),
    # The case's line of the file, once it has been replayed.
    Column("line", Text),
)


async def erase_copies(conn: AsyncConnection, chat_id: int) -> None:
    """Erases what inspections and replays have copied from a chat. Call it when a part of one is purged."""
    await conn.execute(delete(request_texts).where(request_texts.c.chat_id == chat_id))
    of_the_chat = select(turns.c.id).where(turns.c.chat_id == chat_id)
    await conn.execute(delete(replay_cases).where(replay_cases.c.turn_id.in_(of_the_chat)))
