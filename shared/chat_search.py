"""What the services share of the search of a user's own chats: its queue and its erasure.

A message is cut into rows of `note_chunks`, which the indexer embeds and stores as it does a note's.
"""

from collections.abc import Sequence

from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    Delete,
    Select,
    delete,
    func,
    literal,
    null,
    select,
    tuple_,
    union,
    update,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.memory_tables import chat_quotes
from shared.db.note_tables import note_chunks, note_tasks
from shared.db.support_tables import erase_copies
from shared.db.tables import chat_messages, chats, summaries, turns
from shared.notes.tasks import set_tasks

_ERASED = "[This was erased, because a chat in it was purged.]"

_task, _message = note_tasks.c, chat_messages.c
# Matches the messages that a search may show, in a query that joins them to their chats.
IS_SEARCHABLE = _message.deleted_at.is_(None) & chats.c.deleted_at.is_(None) & ~chats.c.private


async def queue_chats(conn: AsyncConnection, user_id: str, chat_ids: Sequence[int] | None = None) -> None:
    """Queues some or all of a user's chats for the indexer, if the user has ever searched them."""
    own = func.array(select(chats.c.id).where(chats.c.user_id == user_id).scalar_subquery())
    chosen = own if chat_ids is None else literal(chat_ids, ARRAY(BigInteger))
    await conn.execute(select(func.queue_chats_v1(user_id, chosen)))


def chats_with_tasks(user_id: str, *chunk_kinds: str) -> Select[int]:
    """Selects the user's chats that wait to be chunked, or whose chunks have a task of these kinds."""
    own = (_task.owner == user_id) & _task.note_id.is_(None)
    of_chunks = select(_message.chat_id).join_from(note_chunks, chat_messages)
    of_chunks = of_chunks.join(note_tasks, _task.subject_id == note_chunks.c.id)
    whole = select(_task.subject_id).where(own, _task.kind == "chat")
    return select(union(whole, of_chunks.where(own, _task.kind.in_(chunk_kinds))).subquery().c.subject_id)


async def unindex_messages(conn: AsyncConnection, which: ColumnElement[bool]) -> None:
    """Deletes the chunks of the matching messages, and queues the deletion of their points."""
    # In the order in which the indexer stores vectors, or the two could deadlock.
    theirs = select(note_chunks.c.id).join(chat_messages).where(which).order_by(note_chunks.c.id)
    locked = theirs.with_for_update(of=note_chunks).correlate(None)
    gone = delete(note_chunks).where(note_chunks.c.id.in_(locked)).returning(note_chunks.c.id).cte("gone")
    cancelled = _cancel(_task.kind.in_(["keywords", "vector"]) & _task.subject_id.in_(select(gone.c.id)))
    drops = set_tasks(select(literal("drop"), gone.c.id, null(), literal("")))
    await conn.execute(drops.add_cte(cancelled.cte("cancelled")))


async def unindex_chats(conn: AsyncConnection, chat_ids: Sequence[int] | Select[int]) -> None:
    await conn.execute(_cancel((_task.kind == "chat") & _task.subject_id.in_(chat_ids)))
    await unindex_messages(conn, _message.chat_id.in_(chat_ids))


async def erase_quotes(conn: AsyncConnection, which: ColumnElement[bool]) -> None:
    """Erases the results of `search_chats` that quote the matching messages. Call it before those go."""
    quoted = (
        select(_message.uid, *turns.c["chat_id", "session_id"])
        .select_from(chat_quotes.join(chat_messages).join(turns, turns.c.id == chat_quotes.c.turn_id))
        .where(which)
    )
    for uid, chat_id, session_id in await conn.execute(quoted.order_by(turns.c.session_id)):
        results = update(chat_messages).filter_by(session_id=session_id, role="tool")
        results = results.where(_message.content.contains(str(uid))).values(content=_ERASED)
        if erased := list(await conn.scalars(results.returning(_message.id))):
            await erase_copies(conn, chat_id)
            later = select(_message.id).where(_message.chat_id == chat_id, _message.id >= min(erased))
            await conn.execute(delete(summaries).where(summaries.c.message_id.in_(later)))


def _cancel(which: ColumnElement[bool]) -> Delete:
    # The indexer has any task that is locked, and ends it when it finds its subject gone.
    free = select(_task.kind, _task.subject_id).where(which).with_for_update(of=note_tasks, skip_locked=True)
    return delete(note_tasks).where(tuple_(_task.kind, _task.subject_id).in_(free.correlate(None)))
