"""Ends a turn: gives each open tool call a result, and stores the last message and the turn's result."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from uuid import UUID

import msgspec
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared import ledger, metrics
from shared.chats import Failure, MemoryUse, Message, Outcome, ToolCall, ToolResult, TurnResult
from shared.chats.citations import citations_in_answer
from shared.chats.columns import to_columns
from shared.chats.messages import answered_calls, open_calls
from shared.chats.tree import read_session
from shared.db.engine import after_commit, fetch
from shared.db.rows import from_row
from shared.db.tables import call_states
from shared.events import LastEvent, MemoryCompacted, ToolCallResult, last_event
from shared.ledger import ClosedCall
from shared.settings.named_agents import AgentPin
from shared.text import to_json
from shared.turns import state
from shared.turns.calls import CallState
from shared.turns.spec import TurnSpec
from shared.turns.state import LockedTurn

END_TURN = "SELECT end_turn_v1($1, $2, $3, $4)"

_INTERRUPTED = "The turn ended before this call did. Its outcome is unknown."
_NEVER_RUN = "The turn ended while this call waited. It was not run."


@dataclass(slots=True, kw_only=True)
class Answer:
    """What a turn has produced so far."""

    turn_id: UUID
    session_id: UUID
    spec: TurnSpec
    messages: list[Message] = field(default_factory=list)
    # The model calls that have ended, retries and summaries included.
    model_calls: list[ClosedCall] = field(default_factory=list)
    # By a tool call's id, what was decided on it and whether it has started.
    call_states: dict[str, CallState] = field(default_factory=dict)
    # By the id of a call to a sub-agent, the id of the turn that is to answer it.
    child_turns: dict[str, UUID] = field(default_factory=dict)
    # The model calls of those turns, which are read as this one ends.
    childrens_calls: list[ClosedCall] = field(default_factory=list)

    @property
    def rounds(self) -> list[Message]:
        return [message for message in self.messages if message.role == "assistant"]

    def row_of(self, message: Message, **columns: Any) -> dict[str, Any]:
        """Returns the columns with which a message is stored as a part of this answer."""
        ids = {"session_id": self.session_id, "turn_id": self.turn_id}
        author = message.agent if message.role == "assistant" else None
        return to_columns(message) | ids | self.spec.version_columns(author) | columns

    def result_event(self, call: ToolCall, result: ToolResult) -> ToolCallResult:
        return ToolCallResult.of(
            call, result, self.child_turns.get(call.id, msgspec.UNSET) if result.was_run else msgspec.UNSET
        )

    def round_metadata(self, round_: int, joined_at: Sequence[int]) -> dict[str, Any]:
        """Returns the `metadata` of the model's message in this round."""
        calls = [call for call in self.model_calls if call.round == round_]
        timed = [call for call in calls if call.purpose == "answer" and call.response_time_ms is not None]
        first_tokens = [call.first_token_ms for call in timed if call.first_token_ms is not None]
        metadata = {
            "generation_params": self.spec.params,
            "token_usage": ledger.total_usage(calls + self.childrens_calls),
            "performance": {
                "response_time_ms": sum(call.response_time_ms or 0 for call in timed) if timed else None,
                "first_token_time_ms": max(first_tokens, default=None),
            },
            "custom_data": self.spec.custom_data,
        }
        return metadata | {"joined_at": joined_at} if joined_at else metadata


@dataclass(slots=True, kw_only=True)
class LastReply:
    """The model's last message in a turn, with details of the run that only the worker knows."""

    message: Message = field(default_factory=lambda: Message("assistant", []))
    # The offsets in its text at which it broke off and was continued.
    joined_at: Sequence[int] = ()
    finish_reason: str | None = None
    output: Any = None
    memory: MemoryUse | None = None
    compaction: MemoryCompacted | None = None
    messages_left_out: int = 0


@dataclass(slots=True, kw_only=True)
class Ending:
    """The argument of the SQL function `end_turn_v1`."""

    outcome: Outcome
    # The results of the calls that were still open, and then the last message.
    messages: list[dict[str, Any]]
    result: TurnResult
    named_agent: str
    # The `pins` for a held turn that goes on with this turn's last agent.
    last_pins: list[AgentPin]
    # A model call whose row in the ledger is still open.
    closing: ClosedCall | None = None
    # The argument of `store_recipes_v1`, if a worker has recipes of model requests left to store.
    recipes: object = None


@dataclass(slots=True)
class EndResult:
    refusal: Literal["fenced", "aborted"] | None
    # The held turn or the parent that is now queued, for which a worker must be woken.
    successor: UUID | None
    notes_changed: int
    # Whether it was this commit that closed the ledger's row.
    is_closed: bool


def plan_ending(
    answer: Answer, reply: LastReply, outcome: Outcome, failure: Failure | None, waiting: Collection[str] = ()
) -> tuple[Ending, list[ToolCallResult | LastEvent]]:
    """Returns what to store, and the events to announce after the commit.

    `failure` counts only for the outcome `failed`. `waiting` has the ids of the calls that wait.
    """
    failure = failure if outcome == "failed" else None
    rounds, last = answer.rounds, reply.message
    last.agent = last.agent or (rounds[-1].agent if rounds else None) or answer.spec.agent
    last.model = last.model or (rounds[-1].model if rounds else None) or answer.spec.model
    interrupted = [
        (call, _result_of_open_call(call, answer.call_states, waiting))
        for call in open_calls(answer.messages)
    ]
    results = [result for _, result in answered_calls(answer.messages) + interrupted]
    last_round = len(rounds) + 1
    was_asked = any((call.round, call.purpose) == (last_round, "answer") for call in answer.model_calls)
    result = TurnResult(
        answer="".join(message.text for message in [*rounds, last]),
        message_id=last.id,
        agent=last.agent,
        **answer.spec.version_columns(last.agent),
        finish_reason=reply.finish_reason if outcome == "done" else "error" if failure else "aborted",
        rounds=len(rounds) + was_asked,
        tool_calls=len(results),
        usage=ledger.total_usage(answer.model_calls + answer.childrens_calls),
        sources=list(dict.fromkeys(source for each in results for source in each.sources)),
        citations=citations_in_answer([*answer.messages, last]),
        memory=reply.memory,
        messages_left_out=reply.messages_left_out,
        output=reply.output if outcome == "done" else None,
    )
    metadata = answer.round_metadata(last_round, reply.joined_at) | {
        "finish_reason": result.finish_reason,
        "tool_stats": {
            "total_calls": len(results),
            "successful_calls": sum(not each.is_error for each in results),
            "execution_time_ms": sum(each.duration_ms for each in results),
        },
    }
    if reply.compaction:
        metadata["compaction"] = msgspec.structs.asdict(reply.compaction)
    if reply.messages_left_out:
        metadata["messages_left_out"] = reply.messages_left_out
    rows = [answer.row_of(Message("tool", [each], agent=last.agent)) for _, each in interrupted]
    rows.append(answer.row_of(last, metadata=metadata, sources=result.sources, error=failure))
    pin = answer.spec.pin_of(last.agent)
    ending = Ending(
        outcome=outcome,
        messages=rows,
        result=result,
        named_agent=answer.spec.named_agent,
        last_pins=[pin] if pin else [],
    )
    return ending, [
        *(answer.result_event(*pair) for pair in interrupted),
        last_event(outcome, result, failure),
    ]


async def end_by_force(
    conn: AsyncConnection, turn: LockedTurn, failure: Failure | None = None
) -> UUID | None:
    """Ends a turn from outside its worker, as aborted unless `failure` is given.

    What the worker had not stored is lost. Returns the held turn or the parent that is now queued, if any.
    """
    outcome: Outcome = "failed" if failure and not turn.abort_requested else "aborted"
    after_commit(conn, metrics.TURNS.labels(outcome).inc)
    if turn.status == "held":
        await state.end_held(conn, turn)
        return None
    answer = Answer(
        turn_id=turn.id,
        session_id=turn.session_id,
        spec=turn.spec,
        messages=[message for message, _ in await read_session(conn, turn.session_id)],
        childrens_calls=await end_children(conn, turn.id),
        model_calls=await ledger.close_lost_calls(conn, turn.id),
        call_states=await read_call_states(conn, turn.id),
    )
    ending, _ = plan_ending(
        answer, LastReply(), outcome, failure, [call.id for call in turn.waiting_for or ()]
    )
    [[ended]] = await fetch(conn, END_TURN, turn.chat_id, turn.id, None, to_json(ending))
    return msgspec.convert(ended, EndResult).successor


async def end_children(conn: AsyncConnection, parent_id: UUID) -> list[ClosedCall]:
    """Aborts the live sub-agents of a locked turn that is about to end. Returns the model calls of all."""
    for child_id in await state.live_children(conn, parent_id):
        if child := await state.lock_live_turn(conn, child_id):
            await end_by_force(conn, child)
    return await ledger.read_childrens_calls(conn, parent_id)


async def read_call_states(conn: AsyncConnection, turn_id: UUID) -> dict[str, CallState]:
    rows = await conn.execute(select(call_states).where(call_states.c.turn_id == turn_id))
    return {row.call_id: from_row(row, CallState) for row in rows}


def _result_of_open_call(
    call: ToolCall, states: Mapping[str, CallState], waiting: Collection[str]
) -> ToolResult:
    known = states.get(call.id)
    if known and known.decision and known.decision.result:
        return replace(known.decision.result, call_id=call.id)
    if call.id in waiting or (known and not known.started):
        return ToolResult(_NEVER_RUN, is_error=True, was_run=False, call_id=call.id)
    return ToolResult(_INTERRUPTED, is_error=True, call_id=call.id)
