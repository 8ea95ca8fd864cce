"""Turns as a gateway reads them."""

from dataclasses import dataclass
from uuid import UUID

import structlog
from sqlalchemy import bindparam, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.rows import from_row
from shared.db.tables import chat_messages, chats, turns
from shared.errors import NotFound
from shared.events import LastEvent, Reset, last_event
from shared.messages import Failure, TurnResult
from shared.tree import read_session
from shared.turns.state import Status, is_live

_TURN = select(
    *turns.c["id", "session_id", "status", "result", "error", "user_id"],
    turns.c.spec["model"].astext.label("model"),
    chats.c.uid.label("chat_id"),
    select(chat_messages.c.uid).where(chat_messages.c.id == turns.c.question_id).label("user_message_id"),
    func.coalesce(
        chats.c.deleted_at,
        select(chat_messages.c.deleted_at).where(chat_messages.c.id == turns.c.answer_id).scalar_subquery(),
    ).label("deleted_at"),
).where(turns.c.id == bindparam("id"), chats.c.id == turns.c.chat_id)


@dataclass(slots=True, kw_only=True)
class Turn:
    id: UUID
    chat_id: UUID
    session_id: UUID
    user_message_id: UUID
    model: str
    status: Status = "queued"
    result: TurnResult | None = None
    error: Failure | None = None

    @property
    def is_live(self) -> bool:
        return is_live(self.status)


async def own_turn(conn: AsyncConnection, user_id: str | None, turn_id: UUID) -> Turn:
    """Finds a turn whose answer is not deleted. `user_id` is None for a caller with the turn's own token."""
    row = (await conn.execute(_TURN, {"id": turn_id})).first()
    if row is None or row.deleted_at or user_id not in (None, row.user_id):
        raise NotFound("turn")
    structlog.contextvars.bind_contextvars(turn_id=row.id, chat_id=row.chat_id)
    return from_row(row, Turn)


async def stored_ending(conn: AsyncConnection, turn_id: UUID) -> tuple[Reset, LastEvent] | None:
    """Gives an ended turn as the two events that say it all."""
    row = (await conn.execute(_TURN, {"id": turn_id})).first()
    if row is None or (turn := from_row(row, Turn)).result is None:
        return None
    answer = [view for _, view in await read_session(conn, turn.session_id)]
    return Reset(answer), last_event(row.status, turn.result, turn.error)
