"""Tells how much of a model's memory a chat's active path takes.

A worker measures that at the end of each turn. What lies below the last measure is estimated from its size.
"""

from typing import Any

from sqlalchemy import BigInteger, Select, case, cast, false, func, literal, null, select, true, update
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.chats.access import ChatRow
from shared.chats import MemoryUse
from shared.db.columns import Json
from shared.db.tables import chat_messages, chats, turns

_BYTES_PER_TOKEN = 4
_BYTES_AROUND_A_MESSAGE = 16
# A chat that was imported has no measure at all, and must not be walked to its root at each change.
_REACH_BYTES = 64 * 1024


async def memory_use(conn: AsyncConnection, chat: ChatRow, model: str, budget: int) -> MemoryUse:
    """Gives the use for this model. `budget` serves if the model has given no answer on the path."""
    top = (await conn.execute(_walk_up(chat, budget * _BYTES_PER_TOKEN, model))).one()
    measured = MemoryUse(**top.measure) if top.measure else MemoryUse(0, budget)
    return MemoryUse(min(measured.used + top.bytes // _BYTES_PER_TOKEN, measured.budget), measured.budget)


async def follow_leaf(conn: AsyncConnection, chat: ChatRow) -> None:
    """Sets the chat's `memory` to the measure of the last answer that its active path remembers."""
    measure = select(_walk_up(chat, _REACH_BYTES).subquery().c.measure).scalar_subquery()
    await conn.execute(update(chats).where(chats.c.id == chat.id).values(memory=measure))


def _walk_up(chat: ChatRow, most_bytes: int, model: str | None = None) -> Select[*tuple[Any, ...]]:
    """Selects the `measure` nearest to the leaf, if one is in reach, and the remembered `bytes` below it."""
    message = chat_messages.c
    start = select(
        chats.c.leaf_id.label("next_id"),
        literal(0).label("steps"),
        false().label("rolled_back"),
        cast(null(), Json).label("measure"),
        literal(0, BigInteger).label("bytes"),
    )
    walk = start.where(chats.c.id == chat.id).cte("walk", recursive=True)
    measure = select(turns.c.result["memory"]).where(
        turns.c.result["memory"].astext.is_not(None),
        turns.c.id == message.turn_id,
        turns.c.answer_id == message.id,
        ~message.rolled_back,
        message.model_id == model if model else true(),
    )
    # A question is forgotten with the answer that is on the path.
    forgotten = message.rolled_back | ((message.role == "user") & walk.c.rolled_back)
    size = case((forgotten, 0), else_=func.octet_length(message.content) + _BYTES_AROUND_A_MESSAGE)
    one = select(message.parent_id, message.rolled_back, measure.label("measure"), size.label("bytes"))
    # The limit keeps the planner from making this a join, for which it might scan the table.
    up = one.where(message.id == walk.c.next_id).correlate(walk).limit(1).lateral()
    below = walk.c.bytes + case((up.c.measure.is_(None), up.c.bytes), else_=0)
    step = select(up.c.parent_id, walk.c.steps + 1, up.c.rolled_back, up.c.measure, below)
    goes_on = walk.c.measure.is_(None) & (walk.c.bytes < most_bytes)
    walked = walk.union_all(step.join_from(walk, up, true()).where(goes_on))
    return select(walked.c.measure, walked.c.bytes).order_by(walked.c.steps.desc()).limit(1)
