"""A turn's state machine. Only this module and the functions in `sql/` change a turn's status.

    held ──▶ queued ──▶ running ──▶ done | aborted | failed
                ▲          │ │
                ├──────────┘ │   its worker was lost, or it was handed over
                ├─ waiting ◀─┤   back to queued once every call is settled
                delegating ◀─┘   back to queued once its sub-agents have ended, or one needs an approval

A turn may end from any state. All times go by the database's clock.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from typing import Any, Literal, get_args
from uuid import UUID

from sqlalchemy import (
    ARRAY,
    Boolean,
    ColumnElement,
    Select,
    Update,
    Uuid,
    any_,
    bindparam,
    case,
    func,
    literal,
    literal_column,
    select,
    true,
    update,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.chats import Outcome, TurnResult, Usage
from shared.chats.views import WaitingCall
from shared.db.rows import Row, from_row
from shared.db.tables import PARKED, WORKING, chats, turns, workers
from shared.settings import Settings
from shared.turns.calls import Wait
from shared.turns.spec import TurnSpec

# A turn's status as clients see it.
ShownStatus = Literal["held", "queued", "running", "waiting", "done", "aborted", "failed"]
Status = Literal[ShownStatus, "delegating"]

IS_LIVE = turns.c.ended_at.is_(None)
# A chat has at most one turn under way. Its other live turns are held, and their questions not in the tree.
IS_UNDER_WAY = IS_LIVE & turns.c.question_id.is_not(None)
IS_HELD = IS_LIVE & turns.c.question_id.is_(None)
IS_WORKING, IS_PARKED = literal_column(WORKING, Boolean), literal_column(PARKED, Boolean)
# How long a worker has to end a turn itself after an abort.
ABORT_SECONDS = 2
MAX_LOST_ATTEMPTS = 3
# A turn that has lost this many workers may be what kills them, and one more loss would fail it. A worker
# runs one such poison turn at a time, so that the turns that shared the earlier losses do not share the last.
POISON_LOSSES = MAX_LOST_ATTEMPTS - 1
IS_POISON = turns.c.lost_attempts >= POISON_LOSSES

_ABORT_REQUESTED = turns.c.abort_requested_at.is_not(None)
_TIME_IN_STATE = func.now() - turns.c.status_since


@dataclass(slots=True)
class LockedTurn:
    id: UUID
    chat_id: int
    session_id: UUID
    spec: TurnSpec
    status: Status
    attempt: int
    keep: bool
    abort_requested: bool
    waiting_for: list[WaitingCall] | None = None
    held_question: dict[str, Any] | None = None


def _locking(*, skip_locked: bool) -> Select[*tuple[Any, ...]]:
    # The chat before the turn, as everywhere, or two writers could deadlock. See `lock_chat_v1` for a child.
    this_turn, own = turns.c.id == bindparam("turn_id"), chats.alias().c
    chat_id = select(turns.c.chat_id).where(this_turn).scalar_subquery()
    family_id = select(func.coalesce(own.parent_id, own.id)).where(own.id == chat_id).scalar_subquery()
    chat = select(chats.c.id).where(chats.c.id == family_id)
    locked_chat = chat.with_for_update(key_share=True, skip_locked=skip_locked).cte()
    stored = [turns.c[each.name] for each in fields(LockedTurn) if each.name != "abort_requested"]
    return (
        select(*stored, _ABORT_REQUESTED.label("abort_requested"))
        .where(this_turn, IS_LIVE, select(locked_chat).exists())
        .with_for_update(key_share=True, of=turns, skip_locked=skip_locked)
    )


_LOCK, _LOCK_IF_FREE = _locking(skip_locked=False), _locking(skip_locked=True)


def is_live(status: Status) -> bool:
    return status not in get_args(Outcome)


def empty_result() -> TurnResult:
    """Returns the result of an aborted turn of which no message is stored."""
    return TurnResult(
        answer="",
        message_id=None,
        finish_reason="aborted",
        rounds=0,
        tool_calls=0,
        usage=Usage(),
        sources=[],
        memory=None,
    )


async def lock_live_turn(conn: AsyncConnection, turn_id: UUID, *, wait: bool = True) -> LockedTurn | None:
    """Takes the lock that comes before every write to an answer.

    Returns None if the turn has ended or, without `wait`, if someone else holds the lock.
    """
    row = (await conn.execute(_LOCK if wait else _LOCK_IF_FREE, {"turn_id": turn_id})).first()
    return from_row(row, LockedTurn) if row else None


async def end_held(conn: AsyncConnection, turn: LockedTurn) -> None:
    """Aborts a turn that is held behind another. Its request is erased, except for the question's id."""
    assert turn.held_question
    ended = update(turns).values(
        status="aborted",
        status_since=func.now(),
        ended_at=func.now(),
        result=empty_result(),
        credentials=None,
        held_question={"uid": turn.held_question["uid"]},
        spec=TurnSpec(agent=turn.spec.agent, model=turn.spec.model, store=turn.spec.store),
    )
    await conn.execute(ended.where(turns.c.id == turn.id))


async def wait(conn: AsyncConnection, turn: LockedTurn, calls: list[WaitingCall], round_: int) -> datetime:
    """Releases a running turn from its worker until the client answers these calls. Returns the time."""
    this_wait = literal(
        [Wait(turn.attempt, {call.id: call.needs for call in calls}, round_)], turns.c.waits.type
    )
    waiting = _stop_running("waiting").where(turns.c.id == turn.id)
    waiting = waiting.values(waiting_for=calls, waits=turns.c.waits.concat(this_wait))
    since: datetime = (await conn.execute(waiting.returning(turns.c.status_since))).scalar_one()
    return since


async def go_on_waiting(conn: AsyncConnection, turn: LockedTurn, calls: list[WaitingCall]) -> None:
    """Sets the tool calls that a waiting turn still waits for, and queues the turn if there are none."""
    change = update(turns).where(turns.c.id == turn.id).values(waiting_for=calls or None)
    await conn.execute(change if calls else change.values(status="queued", status_since=func.now()))


async def await_children(conn: AsyncConnection, turn: LockedTurn) -> None:
    """Releases a running turn from its worker while its sub-agents work."""
    await conn.execute(_stop_running("delegating").where(turns.c.id == turn.id))


async def wake_parent(conn: AsyncConnection, parent_id: UUID) -> UUID | None:
    """Queues a delegating turn if its children have ended or need an approval, and then returns its id."""
    woken: UUID | None = await conn.scalar(select(func.wake_parent_v1(parent_id, False, type_=Uuid)))
    return woken


async def live_children(conn: AsyncConnection, parent_id: UUID) -> Sequence[UUID]:
    return (await conn.scalars(select(turns.c.id).where(turns.c.parent_id == parent_id, IS_LIVE))).all()


async def request_abort(conn: AsyncConnection, turn_id: UUID, *, keep: bool = False) -> Status | None:
    """Marks a turn so that it can end only as aborted. Returns its status, or None if it has ended."""
    first_request = func.coalesce(turns.c.abort_requested_at, func.now())
    request = update(turns).values(abort_requested_at=first_request, keep=turns.c.keep | keep)
    request = request.where(turns.c.id == turn_id, IS_LIVE).returning(turns.c.status)
    status: Status | None = await conn.scalar(request)
    return status


async def hand_over(conn: AsyncConnection, turn_id: UUID, attempt: int) -> None:
    """Requeues a turn whose worker is shutting down. This does not count as a lost attempt."""
    await conn.execute(_stop_running("queued").where(turns.c.id == turn_id, turns.c.attempt == attempt))


async def abandon(conn: AsyncConnection, turn_id: UUID, attempt: int, worker_id: UUID) -> None:
    """Detaches a crashed attempt's turn from its worker, so that the periodic sweep treats it as lost."""
    this_attempt = (turns.c.id == turn_id) & (turns.c.attempt == attempt) & (turns.c.worker_id == worker_id)
    await conn.execute(update(turns).where(this_attempt).values(worker_id=None))


async def requeue_lost(conn: AsyncConnection, turn_ids: list[UUID], lease_seconds: float) -> Sequence[UUID]:
    """Queues those of these turns that have lost their worker, and returns their ids."""
    lost = select(turns.c.id).where(turns.c.id.in_(turn_ids), _has_lost_its_worker(lease_seconds))
    lost = lost.with_for_update(key_share=True, skip_locked=True, of=turns)
    requeue = (
        _stop_running("queued").values(lost_attempts=turns.c.lost_attempts + 1).where(turns.c.id.in_(lost))
    )
    return (await conn.scalars(requeue.returning(turns.c.id))).all()


def _has_lost_its_worker(lease_seconds: float) -> ColumnElement[bool]:
    alive = select(workers.c.id).where(workers.c.lease_until >= func.now())
    # A claim counts as a renewal, so a worker may claim before it has ever renewed its lease.
    is_settled = timedelta(seconds=lease_seconds) < _TIME_IN_STATE
    return (turns.c.status == "running") & is_settled & turns.c.worker_id.in_(alive).is_not(true())


def _stop_running(status: Status) -> Update:
    time_run = turns.c.time_run + _TIME_IN_STATE
    change = update(turns).values(status=status, status_since=func.now(), time_run=time_run, worker_id=None)
    return change.where(turns.c.status == "running")


def select_overdue(settings: Settings) -> Select[*tuple[Any, ...]]:
    """Builds the query for turns that have stayed in their status too long, each with a `reason`."""
    is_lost = _has_lost_its_worker(settings.lease_seconds)
    # A worker stops its own turn at the time limit, and is given a lease's time to do so.
    time_limit = timedelta(seconds=settings.turn_seconds + settings.lease_seconds)
    abort_is_overdue = turns.c.abort_requested_at < func.now() - timedelta(seconds=ABORT_SECONDS)
    has_expired = IS_PARKED & (turns.c.status_since < func.now() - timedelta(seconds=settings.wait_seconds))
    # A child's call may reach the user later than it was made, so it expires with its parent's wait.
    has_expired &= turns.c.parent_id.is_(None)
    # Not by `attempt`, which is 1 from the start for a turn that was sent with tool results.
    has_never_run = (turns.c.status == "queued") & (turns.c.time_run == timedelta(0))
    reason = case(
        (abort_is_overdue | has_expired, "aborted"),
        (turns.c.time_run + _TIME_IN_STATE > time_limit, "timed_out"),
        (has_never_run & (timedelta(seconds=settings.queue_seconds) < _TIME_IN_STATE), "overloaded"),
        (is_lost & IS_POISON, "lost"),
        (is_lost, "expired"),
    )
    # Each of the three has an index, so the turns that merely wait cost the sweep nothing.
    candidates = IS_WORKING | (IS_LIVE & abort_is_overdue) | has_expired
    found = select(*turns.c["id", "attempt", "status"], reason.label("reason")).where(
        candidates, reason.is_not(None)
    )
    return found.limit(1000)


async def live_among(conn: AsyncConnection, turn_ids: set[UUID]) -> dict[UUID, Row]:
    """Returns the `status` and the `attempt` of those of these turns that have not ended."""
    live = select(*turns.c["id", "status", "attempt"]).where(
        turns.c.id == any_(literal(list(turn_ids), ARRAY(Uuid))), IS_LIVE
    )
    return {row.id: row for row in await conn.execute(live)}
