"""A turn's state machine. Nothing else changes a turn's status, or says which turns are live.

    held ──▶ queued ──▶ running ──▶ done | aborted | failed
                ▲          │ │
                ├──────────┘ │   its lease was lost, or it was handed over
                └─ waiting ◀─┘   back to queued once every call is settled

A turn may end from any state. All times go by the database's clock.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, get_args
from uuid import UUID

from sqlalchemy import (
    ARRAY,
    Integer,
    Interval,
    Select,
    Update,
    Uuid,
    any_,
    bindparam,
    case,
    func,
    insert,
    literal,
    select,
    update,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from shared import metrics
from shared.db.engine import after_commit
from shared.db.rows import Row, from_row
from shared.db.tables import WORKING as WORKING
from shared.db.tables import chats, turns
from shared.messages import Failure, Outcome, TurnResult, Usage
from shared.messages.views import WaitingCall
from shared.settings import Settings
from shared.turns.calls import Wait
from shared.turns.spec import TurnSpec

Status = Literal["held", "queued", "running", "waiting", "done", "aborted", "failed"]

IS_LIVE = turns.c.ended_at.is_(None)
# A chat has at most one turn under way. Its other live turns are held, and their questions not in the tree.
IS_UNDER_WAY = IS_LIVE & turns.c.question_id.is_not(None)
IS_HELD = IS_LIVE & turns.c.question_id.is_(None)
# How long a worker has to end a turn itself after an abort.
ABORT_SECONDS = 2
MAX_LOST_ATTEMPTS = 3
# A suspect would end if one more worker died under it. A worker runs one at a time, so when a turn kills
# worker after worker, the last loss is not shared by the turns that shared the earlier ones.
IS_SUSPECT = turns.c.lost_attempts >= MAX_LOST_ATTEMPTS - 1

# From queued to running. `claiming.claim` runs it with the turn, the lease and whether it is a suspect.
CLAIM = f"""
    UPDATE turns SET status = 'running', status_since = now(), attempt = attempt + 1,
        lease_until = now() + make_interval(secs => $2)
    WHERE id = $1 AND status = 'queued' AND (lost_attempts >= {MAX_LOST_ATTEMPTS - 1}) = $3
    RETURNING *
"""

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
    # Set by the turn's end: the held turn that it has queued, for which a worker is woken after the commit.
    successor: UUID | None = None


def _locking(*, skip_locked: bool) -> Select[*tuple[Any, ...]]:
    # The chat before the turn, as everywhere, or two writers could deadlock.
    this_turn = turns.c.id == bindparam("turn_id")
    chat = select(chats.c.id).where(chats.c.id == select(turns.c.chat_id).where(this_turn).scalar_subquery())
    locked_chat = chat.with_for_update(key_share=True, skip_locked=skip_locked).cte()
    return (
        select(
            *turns.c[
                "id",
                "chat_id",
                "session_id",
                "spec",
                "status",
                "attempt",
                "keep",
                "waiting_for",
                "held_question",
            ]
        )
        .add_columns(_ABORT_REQUESTED.label("abort_requested"))
        .where(this_turn, IS_LIVE, turns.c.chat_id == locked_chat.c.id)
        .with_for_update(key_share=True, of=turns, skip_locked=skip_locked)
    )


_LOCK, _LOCK_IF_FREE = _locking(skip_locked=False), _locking(skip_locked=True)
_END = update(turns).where(turns.c.id == bindparam("turn_id"))
_other = turns.alias().c
_NEXT_HELD = select(_other.id).where(
    _other.chat_id == turns.c.chat_id,
    _other.ended_at.is_(None),
    _other.question_id.is_(None),
    _other.abort_requested_at.is_(None),
)
# The lock makes an abort come either before this choice, or after the chosen turn has started.
_NEXT_HELD = _NEXT_HELD.with_for_update(key_share=True, of=_other.id)
_END = _END.values(
    ended_at=func.now(), status_since=func.now(), lease_until=None, waiting_for=None, credentials=None
)
_END = _END.returning(_NEXT_HELD.order_by(_other.created_at).limit(1).correlate(turns).scalar_subquery())


def is_live(status: Status) -> bool:
    return status not in get_args(Outcome)


def empty_result() -> TurnResult:
    """Gives the result of an aborted turn of which no message is stored."""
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

    Gives None if the turn has ended or, without `wait`, if someone else holds the lock.
    """
    row = (await conn.execute(_LOCK if wait else _LOCK_IF_FREE, {"turn_id": turn_id})).first()
    return from_row(row, LockedTurn) if row else None


async def end(
    conn: AsyncConnection,
    turn: LockedTurn,
    outcome: Outcome,
    answer_id: int | None,
    result: TurnResult,
    failure: Failure | None,
) -> UUID | None:
    """Ends the turn, and gives the first of the chat's held turns that is not being aborted, if any."""
    ending: dict[str, Any] = {"status": outcome, "answer_id": answer_id, "result": result, "error": failure}
    if turn.held_question:
        # Nothing is kept of what was sent for a turn that never started, except its question's id.
        ending["held_question"] = {"uid": turn.held_question["uid"]}
        ending["spec"] = TurnSpec(agent=turn.spec.agent, model=turn.spec.model, store=turn.spec.store)
    after_commit(conn, metrics.TURNS.labels(outcome).inc)
    next_held: UUID | None = await conn.scalar(_END, {"turn_id": turn.id, **ending})
    return next_held


async def hold(conn: AsyncConnection, **columns: Any) -> None:
    """Adds a turn behind its chat's live ones."""
    # Not the start of the transaction, which may be before that of a turn which was accepted earlier.
    await conn.execute(insert(turns).values(**columns, status="held", created_at=func.clock_timestamp()))


async def release(conn: AsyncConnection, turn: LockedTurn, question_id: int) -> None:
    """Queues a held turn, whose question has joined the tree."""
    queued = update(turns).values(status="queued", status_since=func.now(), spec=turn.spec)
    await conn.execute(
        queued.values(question_id=question_id, held_question=None).where(turns.c.id == turn.id)
    )


async def wait(conn: AsyncConnection, turn: LockedTurn, calls: list[WaitingCall]) -> datetime:
    """Has a running turn give up its lease until these calls are settled. Gives the time of that."""
    this_wait = literal([Wait(turn.attempt, {call.id: call.needs for call in calls})], turns.c.waits.type)
    waiting = _stop_running("waiting").where(turns.c.id == turn.id)
    waiting = waiting.values(waiting_for=calls, waits=turns.c.waits.concat(this_wait))
    since: datetime = (await conn.execute(waiting.returning(turns.c.status_since))).scalar_one()
    return since


async def go_on_waiting(conn: AsyncConnection, turn: LockedTurn, calls: list[WaitingCall]) -> None:
    """Leaves a waiting turn with these calls, or queues it if none is left."""
    change = update(turns).where(turns.c.id == turn.id).values(waiting_for=calls or None)
    await conn.execute(change if calls else change.values(status="queued", status_since=func.now()))


async def request_abort(conn: AsyncConnection, turn_id: UUID, *, keep: bool = False) -> Status | None:
    """Makes sure that the turn will end as aborted. Gives its status, or None if it has ended."""
    first_request = func.coalesce(turns.c.abort_requested_at, func.now())
    request = update(turns).values(abort_requested_at=first_request, keep=turns.c.keep | keep)
    request = request.where(turns.c.id == turn_id, IS_LIVE).returning(turns.c.status)
    status: Status | None = await conn.scalar(request)
    return status


async def hand_over(conn: AsyncConnection, turn_id: UUID, attempt: int) -> None:
    """Queues a running turn again, at no cost to it, because its worker is shutting down."""
    await conn.execute(_stop_running("queued").where(turns.c.id == turn_id, turns.c.attempt == attempt))


async def requeue_lost(conn: AsyncConnection, turn_ids: list[UUID]) -> Sequence[UUID]:
    """Queues those of these turns whose lease has run out, and gives their ids."""
    lost = select(turns.c.id).where(turns.c.id.in_(turn_ids), turns.c.lease_until < func.now())
    lost = lost.with_for_update(key_share=True, skip_locked=True)
    requeue = (
        _stop_running("queued").values(lost_attempts=turns.c.lost_attempts + 1).where(turns.c.id.in_(lost))
    )
    return (await conn.scalars(requeue.returning(turns.c.id))).all()


def _stop_running(status: Status) -> Update:
    time_run = turns.c.time_run + _TIME_IN_STATE
    change = update(turns).values(status=status, status_since=func.now(), time_run=time_run, lease_until=None)
    return change.where(turns.c.status == "running")


def _renewing() -> Select[*tuple[Any, ...]]:
    pairs = func.unnest(bindparam("ids", type_=ARRAY(Uuid)), bindparam("numbers", type_=ARRAY(Integer)))
    ours = pairs.table_valued("id", "attempt").render_derived()
    held = select(turns.c.id).where(
        turns.c.id == ours.c.id, turns.c.attempt == ours.c.attempt, turns.c.status == "running"
    )
    free = held.correlate(None).with_for_update(key_share=True, of=turns, skip_locked=True)
    until = func.now() + bindparam("lease", type_=Interval)
    renewed = update(turns).where(turns.c.id.in_(free)).values(lease_until=until).cte()
    return held.add_columns(turns.c.attempt, _ABORT_REQUESTED).add_cte(renewed)


_RENEW = _renewing()


async def renew_leases(
    conn: AsyncConnection, attempts: list[tuple[UUID, int]], lease_seconds: float
) -> dict[tuple[UUID, int], bool]:
    """Gives those of these attempts that still hold their turn, each with whether an abort was asked for.

    A lease that has run out still renews while its attempt stands.
    """
    ids, numbers = map(list, zip(*attempts, strict=True))
    rows = await conn.execute(
        _RENEW, {"ids": ids, "numbers": numbers, "lease": timedelta(seconds=lease_seconds)}
    )
    return {(turn_id, attempt): is_aborted for turn_id, attempt, is_aborted in rows}


def select_overdue(settings: Settings) -> Select[*tuple[Any, ...]]:
    """Makes the query for the turns that are past the deadline of their state, each with the `reason`."""
    lease_is_over = turns.c.lease_until < func.now()
    # A worker stops its own turn at the time limit, and is given a lease's time to do so.
    time_limit = timedelta(seconds=settings.turn_seconds + settings.lease_seconds)
    abort_is_overdue = turns.c.abort_requested_at < func.now() - timedelta(seconds=ABORT_SECONDS)
    has_expired = turns.c.status.in_(["held", "waiting"]) & (
        turns.c.status_since < func.now() - timedelta(seconds=settings.wait_seconds)
    )
    # Not by `attempt`, which is 1 from the start for a turn that was sent with tool results.
    has_never_run = (turns.c.status == "queued") & (turns.c.time_run == timedelta(0))
    reason = case(
        (abort_is_overdue | has_expired, "aborted"),
        (turns.c.time_run + _TIME_IN_STATE > time_limit, "timed_out"),
        (has_never_run & (timedelta(seconds=settings.queue_seconds) < _TIME_IN_STATE), "overloaded"),
        (lease_is_over & IS_SUSPECT, "lost"),
        (lease_is_over, "expired"),
    )
    # Each of the three has an index, so the turns that merely wait cost the sweep nothing.
    candidates = IS_LIVE & (turns.c.status.in_(WORKING) | abort_is_overdue | has_expired)
    found = select(*turns.c["id", "attempt", "status"], reason.label("reason")).where(
        candidates, reason.is_not(None)
    )
    return found.limit(1000)


async def count_parked(conn: AsyncConnection) -> dict[str, int]:
    """Counts the turns that are held, and those that wait."""
    counts = {"held": 0, "waiting": 0}
    query = select(turns.c.status, func.count()).where(IS_LIVE, turns.c.status.in_(counts))
    return counts | dict((await conn.execute(query.group_by(turns.c.status))).all())


async def live_among(conn: AsyncConnection, turn_ids: set[UUID]) -> dict[UUID, Row]:
    """Gives the `status` and the `attempt` of those of these turns that have not ended."""
    live = select(*turns.c["id", "status", "attempt"]).where(
        turns.c.id == any_(literal(list(turn_ids), ARRAY(Uuid))), IS_LIVE
    )
    return {row.id: row for row in await conn.execute(live)}
