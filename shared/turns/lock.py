"""The lock that every write to a live turn's answer takes first."""

from dataclasses import dataclass
from typing import Any, Literal
from uuid import UUID

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.rows import from_row

IS_LIVE = "status IN ('queued', 'running')"

# The chat before the turn, as everywhere, or two writers could deadlock.
_LOCK = f"""
    WITH chat AS (
        SELECT id FROM chats WHERE id = (SELECT chat_id FROM turns WHERE id = :id) FOR NO KEY UPDATE {{0}}
    )
    SELECT t.id, t.chat_id, t.session_id, t.model, t.params, t.custom_data, t.status, t.attempt, t.keep,
        t.abort_requested_at IS NOT NULL AS abort_requested
    FROM turns t JOIN chat ON chat.id = t.chat_id
    WHERE t.id = :id AND t.{IS_LIVE}
    FOR NO KEY UPDATE OF t {{0}}
"""
_WAITING = text(_LOCK.format(""))
_SKIPPING = text(_LOCK.format("SKIP LOCKED"))


@dataclass(slots=True)
class LockedTurn:
    id: UUID
    chat_id: int
    session_id: UUID
    model: str
    params: dict[str, Any]
    custom_data: dict[str, Any] | None
    status: Literal["queued", "running"]
    attempt: int
    keep: bool
    abort_requested: bool


async def lock_live_turn(conn: AsyncConnection, turn_id: UUID, *, wait: bool = True) -> LockedTurn | None:
    """None if the turn has ended or, without `wait`, if someone else holds the lock."""
    row = (await conn.execute(_WAITING if wait else _SKIPPING, {"id": turn_id})).first()
    return from_row(row, LockedTurn) if row else None
