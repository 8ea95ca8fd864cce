"""Emits events for webhooks and feeds. Those of turns, chats and budgets come from triggers instead."""

from sqlalchemy import func, literal, select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.columns import Json
from shared.event_types import EventType


async def emit(conn: AsyncConnection, type_: EventType, owner: str, **ids: object) -> None:
    """Emits an event about a user or an organisation. Call it in the transaction that causes the event.

    `owner` is an owner key. `ids` join the event's `data`, and must hold no user's text.
    """
    await conn.execute(select(func.emit_event_v1(type_, owner, literal(ids, Json))))
