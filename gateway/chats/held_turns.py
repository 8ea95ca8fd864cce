"""Reads the sends that are queued in a chat, whose questions are not in its tree yet."""

from dataclasses import dataclass
from uuid import UUID

import msgspec
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats.access import ChatRow
from shared.db.tables import turns
from shared.messages.views import AttachmentView
from shared.turns.state import IS_HELD


@dataclass(slots=True)
class HeldTurn:
    id: UUID
    message: str
    attachments: list[AttachmentView]


async def held_turns(conn: AsyncConnection, chat: ChatRow) -> list[HeldTurn]:
    """Gives a chat's held turns in the order in which they will start."""
    held = select(turns.c.id, turns.c.held_question).where(turns.c.chat_id == chat.id, IS_HELD)
    return [
        HeldTurn(
            id=turn.id,
            message=turn.held_question["content"],
            attachments=msgspec.convert(turn.held_question["attachments"] or [], list[AttachmentView]),
        )
        for turn in await conn.execute(held.order_by(turns.c.created_at))
    ]
