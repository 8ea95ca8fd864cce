"""Stores a user's memories: short facts that reach their later turns.

The SQL function `standing_memories_v1` decides which of them count.
"""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from prometheus_client import Counter
from sqlalchemy import TableValuedAlias, column, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.memory_tables import memories
from shared.db.tables import chat_messages, turns
from shared.errors import Conflict, Invalid, NotFound, TooLarge
from shared.settings.limits import Limits
from shared.sizes import readable_size

CHANGES = Counter(
    "anabranch_memory_changes",
    "Memories `added`, `deleted` or `undone` through the API, not by tools.",
    ["change"],
)


@dataclass(slots=True)
class Fact:
    """A memory as a model is sent it."""

    id: UUID
    text: str

    @property
    def line(self) -> str:
        # On one line, so that a text cannot pass for further entries.
        return f"\n- {self.id}: {' '.join(self.text.split())}"


@dataclass(slots=True)
class UndoneMemories:
    withdrawn: list[UUID]
    """The ids of the memories that the turn had made."""
    restored: list[UUID]
    """The ids of the memories that the turn had forgotten."""


def standing(user_id: str) -> TableValuedAlias:
    """Returns a table of the user's memories that count, with the columns of `memories`."""
    return func.standing_memories_v1(user_id).table_valued(*(column(c.name, c.type) for c in memories.c))


async def add_memory(
    conn: AsyncConnection,
    user_id: str,
    new: Fact,
    message_id: int | None,
    limits: Limits,
    created_at: datetime | None = None,
) -> UUID:
    """Stores a memory and returns its id, or the id of one with the same text. It needs a transaction."""
    if not (text := new.text.strip()):
        raise Invalid("invalid_request", "A memory needs some text.")
    if len(text.encode()) > limits.max_memory_bytes:
        message = f"A memory may have at most {readable_size(limits.max_memory_bytes)}. Shorten it."
        raise TooLarge("too_large", message, setting="ANABRANCH_MAX_MEMORY_BYTES")
    await conn.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(f"memories {user_id}", 0))))
    present = (await conn.execute(select(*standing(user_id).c["id", "text"]))).all()
    same: UUID | None = next((each.id for each in present if each.text == text), None)
    if same:
        return same
    if len(present) >= limits.user_memories:
        message = f"There is room for {limits.user_memories:,} memories, and it is used up. Remove one first."
        raise Conflict("memories_full", message, setting="ANABRANCH_USER_MEMORIES")
    row = insert(memories).values(id=new.id, user_id=user_id, text=text, message_id=message_id)
    await conn.execute(row.values(created_at=created_at or func.clock_timestamp()))
    return new.id


async def forget_memory(conn: AsyncConnection, user_id: str, memory_id: UUID, turn_id: UUID) -> None:
    """Takes a memory away until the turn is undone."""
    counts = memories.c.id.in_(select(standing(user_id).c.id))
    this = update(memories).where(memories.c.id == memory_id, memories.c.forgotten_by.is_(None), counts)
    if not (await conn.execute(this.values(forgotten_by=turn_id))).rowcount:
        raise NotFound("memory")


async def undo_memories(conn: AsyncConnection, turn_id: UUID) -> UndoneMemories | None:
    """Withdraws the memories that a turn made, and restores those it forgot. Returns None if it had none."""
    session_id = select(turns.c.session_id).where(turns.c.id == turn_id).scalar_subquery()
    answer = select(chat_messages.c.id).where(chat_messages.c.session_id == session_id)
    made = update(memories).where(memories.c.message_id.in_(answer), ~memories.c.undone).values(undone=True)
    withdrawn = sorted(await conn.scalars(made.returning(memories.c.id)))
    forgotten = update(memories).where(memories.c.forgotten_by == turn_id).values(forgotten_by=None)
    rows = await conn.execute(forgotten.returning(memories.c.id, memories.c.undone))
    restored = sorted(row.id for row in rows if not row.undone)
    return UndoneMemories(withdrawn, restored) if withdrawn or restored else None
