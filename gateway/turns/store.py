"""Turns as a gateway reads them."""

from dataclasses import dataclass
from typing import Literal
from uuid import UUID

import structlog
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.rows import from_row
from shared.errors import NotFound
from shared.events import LastEvent, Reset, last_event
from shared.messages import Failure, TurnResult
from shared.tree import read_session
from shared.turns.lock import IS_LIVE

_TURN = text("""
    SELECT t.id, c.uid AS chat_id, t.session_id, t.model, t.status, t.result, t.error, t.user_id,
        (SELECT uid FROM chat_messages WHERE id = t.question_id) AS user_message_id,
        coalesce(c.deleted_at, (SELECT deleted_at FROM chat_messages WHERE id = t.answer_id)) AS deleted_at
    FROM turns t JOIN chats c ON c.id = t.chat_id WHERE t.id = :id
""")
_LIVE_AMONG = text(f"SELECT id FROM turns WHERE id = ANY (:ids) AND {IS_LIVE}")


@dataclass(slots=True, kw_only=True)
class Turn:
    id: UUID
    chat_id: UUID
    session_id: UUID
    user_message_id: UUID
    model: str
    status: Literal["queued", "running", "done", "aborted", "failed"] = "queued"
    result: TurnResult | None = None
    error: Failure | None = None

    @property
    def is_live(self) -> bool:
        return self.status in ("queued", "running")


async def own_turn(conn: AsyncConnection, user_id: str | None, turn_id: UUID) -> Turn:
    """`user_id` is None for a caller who holds this turn's own token. A turn is hidden with its answer."""
    row = (await conn.execute(_TURN, {"id": turn_id})).first()
    if row is None or row.deleted_at or user_id not in (None, row.user_id):
        raise NotFound("turn")
    structlog.contextvars.bind_contextvars(turn_id=row.id, chat_id=row.chat_id)
    return from_row(row, Turn)


async def ended_among(conn: AsyncConnection, turn_ids: set[UUID]) -> set[UUID]:
    return turn_ids.difference(list(await conn.scalars(_LIVE_AMONG, {"ids": list(turn_ids)})))


async def stored_ending(conn: AsyncConnection, turn_id: UUID) -> tuple[Reset, LastEvent] | None:
    """An ended turn, as the two events that say it all."""
    row = (await conn.execute(_TURN, {"id": turn_id})).first()
    if row is None or (turn := from_row(row, Turn)).result is None:
        return None
    return Reset(await read_session(conn, turn.session_id)), last_event(row.status, turn.result, turn.error)
