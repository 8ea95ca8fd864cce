"""The routes that list, add and delete a user's memories."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID, uuid4

from sqlalchemy import FromClause, Select, delete, select, tuple_
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.bodies import JsonObject
from gateway.chats.access import own_session
from gateway.paging import Cursor, Limit, Page, decode_cursor, page_of
from gateway.routing import CurrentGateway, CurrentUser, api_router
from shared.db.memory_tables import memories
from shared.db.rows import from_row
from shared.db.tables import chat_messages
from shared.errors import Conflict, NotFound
from shared.jobs import discard_all_exports
from shared.memories import CHANGES, Fact, add_memory, standing
from shared.outbox import emit
from shared.sizes import check_size

router = api_router("memories")


@dataclass(slots=True)
class Memory:
    id: UUID
    text: str
    message_id: UUID | None
    """The message that it came from, if any."""
    created_at: datetime


class MemoryCreate(JsonObject):
    text: str
    message_id: UUID | None = None
    """One of your messages. The memory then counts only while that message is not deleted."""


@router.get("/v1/memories")
async def list_memories(
    gateway: CurrentGateway, user: CurrentUser, limit: Limit = 1000, cursor: Cursor = None
) -> Page[Memory]:
    """Lists your memories, oldest first, without those that are withdrawn.

    A memory is withdrawn while the message that it came from is deleted, and when that message's turn is
    undone.
    """
    own = standing(user.id)
    query = _shown(own).order_by(own.c.created_at, own.c.id).limit(limit + 1)
    if cursor:
        query = query.where(tuple_(own.c.created_at, own.c.id) > decode_cursor(cursor, tuple[datetime, UUID]))
    async with gateway.db.connection() as conn:
        found = [from_row(row, Memory) for row in await conn.execute(query)]
    return page_of(found, limit, lambda memory: (memory.created_at, memory.id))


@router.post("/v1/memories", status_code=201)
async def create_memory(gateway: CurrentGateway, user: CurrentUser, body: MemoryCreate) -> Memory:
    """Adds a memory. If one has this text already, that one is returned.

    `input` hooks see the text. With `ANABRANCH_USER_MEMORIES` memories already, the response is 409
    `memories_full`. A text over `ANABRANCH_MAX_MEMORY_BYTES` gets 413.
    """
    check_size("A memory", body.text, gateway.settings)
    new = Fact(uuid4(), await gateway.screen_for(user).text("input", body.text))
    async with gateway.db.transaction() as conn:
        message_id = await _source(conn, user.id, body.message_id) if body.message_id else None
        memory_id = await add_memory(conn, user.id, new, message_id, gateway.settings)
        row = (await conn.execute(_shown(memories).where(memories.c.id == memory_id))).one()
        await emit(conn, "memory.changed", user.id)
    CHANGES.labels("added").inc(memory_id == new.id)
    return from_row(row, Memory)


@router.delete("/v1/memories/{memory_id}", status_code=204)
async def delete_memory(gateway: CurrentGateway, user: CurrentUser, memory_id: UUID) -> None:
    """Erases the memory for good, also from inspections and from your exports.

    The chat in which it was learnt keeps its own text.
    """
    async with gateway.db.transaction() as conn:
        if not (await conn.execute(delete(memories).filter_by(id=memory_id, user_id=user.id))).rowcount:
            raise NotFound("memory")
        await discard_all_exports(conn, user.id)
        await emit(conn, "memory.changed", user.id)
    CHANGES.labels("deleted").inc()


def _shown(rows: FromClause) -> Select[*tuple[Any, ...]]:
    message_uid = select(chat_messages.c.uid).where(chat_messages.c.id == rows.c.message_id)
    return select(*rows.c["id", "text", "created_at"], message_uid.label("message_id"))


async def _source(conn: AsyncConnection, user_id: str, message_uid: UUID) -> int:
    """Returns the row id of the user's message, and locks its chat."""
    chat, _ = await own_session(conn, user_id, message_uid, lock=True)
    if chat.private:
        raise Conflict("private_chat", "A private chat makes no memories. Leave out `message_id`.")
    row_id: int = (await conn.scalars(select(chat_messages.c.id).filter_by(uid=message_uid))).one()
    return row_id
