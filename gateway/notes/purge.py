"""Erases a purged note's text from the tool calls, tool results and sources of every chat.

What a user or the model said in its own words stays, since nothing marks which of that came from the note.
"""

import unicodedata

from sqlalchemy import ColumnElement, Text, delete, func, literal, literal_column, or_, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.backends import Backends
from shared.chat_erasure import chats_at_rest
from shared.db.columns import Json
from shared.db.note_tables import notes
from shared.db.owner_columns import in_org
from shared.db.support_tables import erase_copies
from shared.db.tables import chat_messages, chats, summaries, turns
from shared.jobs import discard_exports_of_message
from shared.notes.paths import NoteLocation
from shared.notes.reading import is_at
from shared.outbox import emit_chat_changed
from shared.owners import name_of, org_of
from shared.turns.calls import prefixed_name

_PURGED = "[This was erased, because a note in it was purged.]"
_NOTE_TOOLS = ("read_note", "write_note", "edit_note")
# A built-in tool is renamed when the client defines a tool with the same name.
_TOOLS = (*_NOTE_TOOLS, *map(prefixed_name, _NOTE_TOOLS))
_SEARCH_SECONDS = 60
_OTHER_CITATIONS = literal_column("'$.citations[*] ? (@.source.path != $path)'", Text)


async def keep_out_of_search_results(conn: AsyncConnection, place: NoteLocation) -> None:
    """Locks the note's row, which waits for any `search_notes` result that is being stored with it."""
    await conn.execute(select(notes.c.id).where(is_at(place)).with_for_update())


async def erase_from_chats(backends: Backends, place: NoteLocation) -> bool:
    """Erases a deleted note from every chat, and returns whether any had it. It is safe to repeat."""
    query = select(*chats.c["id", "user_id"]).join_from(chat_messages, chats)
    query = query.where(_holds_note(place.path)).distinct()
    if name_of(place.owner):
        query = query.where(chats.c.user_id == place.owner)
    elif org := org_of(place.owner):
        query = query.where(in_org(chats, org))
    async with backends.db.transaction(seconds=_SEARCH_SECONDS) as conn:
        found = (await conn.execute(query)).all()
    for chat_id, user_id in found:
        # A live turn has the text in its worker's memory, and would send it and store it again.
        async with chats_at_rest(backends, chats.c.id == chat_id) as (conn, _):
            await _erase_from_chat(conn, chat_id, user_id, place.path)
    return bool(found)


async def _erase_from_chat(conn: AsyncConnection, chat_id: int, user_id: str, path: str) -> None:
    in_chat = chat_messages.c.chat_id == chat_id
    found = select(*chat_messages.c["id", "role", "session_id", "tool_calls", "sources"])
    messages = (await conn.execute(found.where(in_chat, _holds_note(path)))).all()
    for message in messages:
        this = update(chat_messages).where(chat_messages.c.id == message.id)
        sources = [source for source in message.sources if source.get("path") != path]
        if message.role == "tool":
            await conn.execute(this.values(sources=sources, content=_PURGED))
        elif message.tool_calls:
            erased = [
                call["id"]
                for call in message.tool_calls
                if call["function"] in _TOOLS and call["arguments"].get("path") in _spellings(path)
            ]
            calls = [
                call | {"arguments": {}} if call["id"] in erased else call for call in message.tool_calls
            ]
            await conn.execute(this.values(sources=sources, tool_calls=calls))
            results = update(chat_messages).where(chat_messages.c.tool_call_id.in_(erased))
            await conn.execute(results.filter_by(session_id=message.session_id).values(content=_PURGED))
        else:
            await conn.execute(this.values(sources=sources))
            citations = func.jsonb_path_query_array(
                turns.c.result, _OTHER_CITATIONS, literal({"path": path}, Json)
            )
            result = turns.c.result.concat(
                func.jsonb_build_object("sources", literal(sources, Json), "citations", citations)
            )
            await conn.execute(update(turns).where(turns.c.answer_id == message.id).values(result=result))
    if messages:
        first = min(message.id for message in messages)
        await discard_exports_of_message(conn, user_id, first)
        await erase_copies(conn, chat_id)
        await emit_chat_changed(conn, chat_id)
        later = select(chat_messages.c.id).where(in_chat, chat_messages.c.id >= first)
        await conn.execute(delete(summaries).where(summaries.c.message_id.in_(later)))


def _holds_note(path: str) -> ColumnElement[bool]:
    """Matches the messages that have the note as a source or call a tool on it. Both tests use an index."""
    sources = chat_messages.c.sources
    calls = ({"function": tool, "arguments": {"path": each}} for tool in _TOOLS for each in _spellings(path))
    return or_(
        (sources != literal_column("'[]'")) & sources.contains([{"path": path}]),
        *(chat_messages.c.tool_calls.contains([call]) for call in calls),
    )


def _spellings(path: str) -> list[str]:
    """Returns the path with composed and decomposed (NFD) accents, since a model may have written either."""
    return sorted({path, unicodedata.normalize("NFD", path)})
