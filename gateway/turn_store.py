"""Reads a turn's row in the form that the gateway shows it to clients."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any
from uuid import UUID

import structlog
from sqlalchemy import Select, Uuid, bindparam, case, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.chats import Failure, TurnResult
from shared.chats.tree import read_session
from shared.chats.views import WaitingCall
from shared.db.rows import Row, from_row
from shared.db.tables import chat_messages, chats, turns
from shared.errors import NotFound
from shared.events import Aborted, LastEvent, Reset, TurnWaiting, last_event
from shared.turns.state import ShownStatus, empty_result, is_live

_child = turns.alias("child").c
# To clients a turn is running while its sub-agents work, and while it is queued to take their answers.
_AWAITS_CHILDREN = (turns.c.status == "delegating") | (
    (turns.c.status == "queued")
    & select(_child.id).where(_child.parent_id == turns.c.id).limit(1).scalar_subquery().is_not(None)
)
SHOWN_STATUS = case((_AWAITS_CHILDREN, "running"), else_=turns.c.status)
# Selects the fields of a `Turn`.
TURNS = select(
    *turns.c["id", "session_id", "result", "error", "user_id", "attempt", "status_since"],
    SHOWN_STATUS.label("status"),
    func.coalesce(turns.c.waiting_for, func.jsonb_build_array()).label("calls"),
    turns.c.spec["agent"].astext.label("agent"),
    turns.c.spec["pins"][0]["version"].as_integer().label("agent_version"),
    turns.c.spec["model"].astext.label("model"),
    chats.c.uid.label("chat_id"),
    func.coalesce(
        select(chat_messages.c.uid).where(chat_messages.c.id == turns.c.question_id).scalar_subquery(),
        turns.c.held_question["uid"].astext.cast(Uuid),
    ).label("user_message_id"),
    func.coalesce(
        chats.c.deleted_at,
        select(chat_messages.c.deleted_at).where(chat_messages.c.id == turns.c.answer_id).scalar_subquery(),
    ).label("deleted_at"),
).where(chats.c.id == turns.c.chat_id)
TURN = TURNS.where(turns.c.id == bindparam("id"))


@dataclass(slots=True, kw_only=True)
class Turn:
    id: UUID
    chat_id: UUID
    session_id: UUID
    user_message_id: UUID
    agent: str
    """The agent that the turn started with. After a handoff, `result.agent` names the one that answered."""
    agent_version: int | None = None
    """The version of the turn's first agent."""
    model: str
    status: ShownStatus = "queued"
    result: TurnResult | None = None
    """Set once the turn has ended."""
    error: Failure | None = None
    """Set if the turn failed."""
    calls: list[WaitingCall] = field(default_factory=list)
    """While it waits, the calls that are still open."""

    @property
    def is_live(self) -> bool:
        return is_live(self.status)

    @property
    def is_at_rest(self) -> bool:
        """Whether the turn has ended or waits for its client, so that nothing more happens by itself."""
        return self.status == "waiting" or not self.is_live


async def own_turn(conn: AsyncConnection, user_id: str, turn_id: UUID) -> Turn:
    """Returns the user's turn, or raises `NotFound` if it is another's or its answer or chat is deleted."""
    return from_row(await own_turn_row(conn, user_id, turn_id, TURN), Turn)


async def own_turn_row(
    conn: AsyncConnection, user_id: str | None, turn_id: UUID, query: Select[*tuple[Any, ...]]
) -> Row:
    """Like `own_turn`, but returns the row of a query that adds columns to `TURN`.

    `user_id` is None for a caller who has the turn's own token.
    """
    row = (await conn.execute(query, {"id": turn_id})).first()
    if row is None or row.deleted_at or user_id not in (None, row.user_id):
        raise NotFound("turn")
    structlog.contextvars.bind_contextvars(turn_id=row.id, chat_id=row.chat_id)
    return row


async def stored_ending(conn: AsyncConnection, turn_id: UUID) -> tuple[Reset, LastEvent] | None:
    """Returns an ended turn as a snapshot and its last event, or None if it has not ended.

    A turn that has been purged ends as aborted, with an empty answer, since nothing of it is stored.
    """
    row = (await conn.execute(TURN, {"id": turn_id})).first()
    if row is None:
        return Reset([]), Aborted(empty_result())
    if (turn := from_row(row, Turn)).result is None:
        return None
    answer = [view for _, view in await read_session(conn, turn.session_id)]
    if turn.result.message_id and not answer:
        # It was purged between the two reads.
        return Reset([]), Aborted(empty_result())
    return Reset(answer), last_event(row.status, turn.result, turn.error)


async def stored_wait(
    conn: AsyncConnection, turn_id: UUID, wait_seconds: float
) -> tuple[int, Reset, TurnWaiting] | None:
    """Returns a waiting turn's attempt number, a snapshot of its answer and its `turn_waiting` event."""
    row = (await conn.execute(TURN, {"id": turn_id})).first()
    if row is None or row.status != "waiting":
        return None
    answer = [view for _, view in await read_session(conn, row.session_id)]
    expires_at = row.status_since + timedelta(seconds=wait_seconds)
    return row.attempt, Reset(answer), TurnWaiting(from_row(row, Turn).calls, expires_at)
