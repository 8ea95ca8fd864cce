"""The tools that carry knowledge between a user's chats: `remember`, `forget` and `search_chats`.

An agent has `remember`, `forget` and `search_chats` only if its `tools` name them; no wildcard includes them.
A private chat, a sub-agent's chat and a request with `store: false` have none of the three, are sent no
memories, and are found by no search of chats. A private chat is still stored, listed and exported.

An agent with `remember` is sent the user's memories as data, after the system prompt: the newest that fit a
third of the model's room for history. All of a user's agents share them. They are exported, imported, moved
and erased with their user.

A memory belongs to the message that made the call. It is withdrawn while that message, one above it or its
chat is deleted, and returns with a restore. Undoing the turn withdraws it too. It stays after an edit, a
regeneration or an abort. When the message is purged, the memory is erased, also from inspections of other
turns. A replay is sent the memories that the old turn had, makes none, and gets only recorded results from
`search_chats`.

`search_chats` and `GET /v1/search?in=chats` rank by keywords and meaning, as a search of notes does. They
cover questions and answers on every branch, but no tool results, attachments or deleted messages. A chat
ranks by all its matches, and its further hits rank lower, so that one long chat does not fill the page.
English framing such as "what did we say about" is ignored.

A user's chats are indexed from their first such search on, and then after each turn. Until that has caught
up, a search waits up to 6 seconds for the keywords of the 30 likeliest chats, and uses keywords alone while
over 100 chunks lack their vectors. Paid embeddings count towards the user's budget. Purging a message also
erases the search results that quote it, but not what the model said about it in its own words.
"""

from typing import Annotated, Any
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

from pydantic import Field
from sqlalchemy import func, literal, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker.tools.tool import ToolContext, ToolResult, Write
from shared.chat_search import IS_SEARCHABLE
from shared.db.memory_tables import chat_quotes
from shared.db.tables import chat_messages, chats, turns
from shared.memories import Fact, add_memory, forget_memory
from shared.notes.indexer_client import IndexerClient
from shared.notes.search import MAX_QUERY_LENGTH, ChatHit, Search
from shared.plugins.api import ToolFunction, tool
from shared.text import clean, to_json

_PASSAGES = 8
_NOTHING = "No passage in the user's other chats matches."
_WEAK = "These matches are weak. Use a passage only if it answers the question."

_message = chat_messages.c


@tool()
async def remember(
    context: ToolContext,
    fact: Annotated[str, Field(description="One short sentence that makes sense without this chat.")],
) -> Write:
    """Keep a lasting fact or preference of the user's for their later chats. The user can undo this.

    Keep only what the user has said or asked you to keep, and no secrets. To correct a memory, forget it too.
    """
    new = Fact(uuid4(), clean(fact))
    session_id = select(turns.c.session_id).where(turns.c.id == context.turn_id).scalar_subquery()
    caller = select(func.max(_message.id)).filter_by(session_id=session_id, role="assistant")

    async def apply(conn: AsyncConnection) -> ToolResult:
        kept = await add_memory(
            conn, context.user_id, new, await conn.scalar(caller), context.backends.settings
        )
        return ToolResult(f"Remembered as {kept}." if kept == new.id else f"That is memory {kept} already.")

    return Write(apply)


@tool()
async def forget(context: ToolContext, id: Annotated[UUID, Field(description="The memory's id.")]) -> Write:
    """Drop a memory that is wrong or out of date, or that the user wants dropped. The user can undo this."""

    async def apply(conn: AsyncConnection) -> ToolResult:
        await forget_memory(conn, context.user_id, id, context.turn_id)
        return ToolResult(f"Forgot {id}.")

    return Write(apply)


@tool(read_only=True)
async def search_chats(
    context: ToolContext,
    query: Annotated[str, Field(min_length=1, description="The subject, with any names that you know.")],
) -> Write:
    """Search the user's other chats by meaning and by keywords. Gives the best passages, with their dates."""
    search = Search(context.user_id, query[:MAX_QUERY_LENGTH], _PASSAGES, without_chat=context.chat_id)
    found = await IndexerClient(context.backends.settings, context.http).search_chats(search)

    async def without_deleted_messages(conn: AsyncConnection) -> ToolResult:
        # The locks last until the result is stored, so a purge either comes first or finds the quotation.
        still_there = select(_message.id, _message.uid).join(chats).where(IS_SEARCHABLE)
        still_there = still_there.where(_message.uid.in_([hit.message_id for hit in found.items]))
        rows = await conn.execute(still_there.with_for_update(read=True, key_share=True, skip_locked=True))
        row_ids = {row.uid: row.id for row in rows}
        quoted = select(_message.id, literal(context.turn_id)).where(_message.id.in_(row_ids.values()))
        quotes = insert(chat_quotes).from_select(["message_id", "turn_id"], quoted)
        await conn.execute(quotes.on_conflict_do_nothing())
        passages = [_passage(hit, context.timezone) for hit in found.items if hit.message_id in row_ids]
        remarks = [_NOTHING] if not passages else [_WEAK] if found.weak else []
        return ToolResult("\n\n".join(remarks + passages))

    return Write(without_deleted_messages)


def _passage(hit: ChatHit, timezone: str) -> str:
    speaker = "The user said" if hit.role == "user" else f"Asked {to_json(hit.question)}, the assistant said"
    day = hit.created_at.astimezone(ZoneInfo(timezone)).date()
    where = f"[{day}, in {to_json(hit.title or '')}, chat_id {hit.chat_id}, message_id {hit.message_id}]"
    return f"{where}\n{speaker}:\n{hit.text}"


TOOLS: list[ToolFunction[..., Any]] = [remember, forget, search_chats]
