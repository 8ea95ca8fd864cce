"""Begins a new turn with rounds that its client has sent: tool calls, and the results that they got."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import update
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.tables import turns
from shared.messages import Message
from shared.tree import append
from shared.turns.first_token.accepting import NewTurn


async def add_given_rounds(
    conn: AsyncConnection, chat_id: int, turn: NewTurn, messages: Sequence[Message]
) -> None:
    """Stores them as the turn's first attempt, so that its worker goes on as it would after a wait."""
    answer = [replace(message, agent=turn.spec.agent) for message in messages]
    await append(conn, chat_id, answer, session_id=turn.session_id, turn_id=turn.id)
    await conn.execute(update(turns).where(turns.c.id == turn.id).values(attempt=1))
