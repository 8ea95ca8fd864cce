"""A turn in segments, for a protocol whose response ends when the turn waits.

A segment runs from the turn's start, or from a wait, to the next wait or to the turn's end.
"""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self
from uuid import UUID

import msgspec
from sqlalchemy import case, func, literal_column, select
from sqlalchemy.dialects.postgresql import aggregate_order_by
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.auth.authenticator import User
from gateway.streaming.cursor import EventCursor
from gateway.turn_store import TURN, Turn, own_turn_row
from shared.bus.turn_log import after_wait
from shared.chats import Failure, Source, ToolCall, Usage
from shared.chats.views import WaitingCall
from shared.db.rows import from_row
from shared.db.tables import chat_messages, turns
from shared.errors import NotFound
from shared.text import to_json
from shared.turns.calls import Wait
from shared.turns.delegation import child_call_id, child_of
from shared.turns.spec import TurnSpec

ABORTED = Failure("aborted", "The answer was stopped before its end.", retryable=False)

_COUNTS = (
    *("prompt_tokens", "completion_tokens", "total_tokens"),
    *("cached_tokens", "cache_write_tokens", "reasoning_tokens"),
)


@dataclass(slots=True)
class Round:
    """The model's message in one round, without the results of its calls."""

    id: UUID
    content: str
    reasoning: str | None
    tool_calls: list[ToolCall] | None
    # None for a round that came with the request.
    usage: Usage | None
    created_at: datetime
    # The sources that its calls returned.
    found: list[Source] = field(default_factory=list)


_message = chat_messages.c
_ROUND = func.jsonb_build_object(
    *("id", _message.uid, "content", _message.content, "reasoning", _message.reasoning),
    *("tool_calls", _message.tool_calls, "usage", _message.metadata["token_usage"]),
    *("created_at", _message.created_at),
)
_IS_ROUND = _message.role == "assistant"
# An object for each round, and after it a list of sources for each of its results that has any.
_ROUNDS = select(
    func.jsonb_agg(aggregate_order_by(case((_IS_ROUND, _ROUND), else_=_message.sources), _message.id))
).where(_message.session_id == turns.c.session_id, _IS_ROUND | (_message.sources != literal_column("'[]'")))
# One statement, since every stream ends with it, and a turn's waits must agree with its status.
_WHOLE_TURN = TURN.add_columns(turns.c.spec, turns.c.waits, _ROUNDS.scalar_subquery().label("rounds"))


@dataclass(slots=True, kw_only=True)
class Segment:
    turn: Turn
    spec: TurnSpec
    number: int = 0
    # The rounds that its client has already, and the attempt that made the last of them.
    before: list[Round] = field(default_factory=list)
    after_attempt: int = 0
    # Its own rounds, once it is over.
    rounds: list[Round] = field(default_factory=list)
    # The wait at which it has ended, and whether the turn still stands there.
    wait: Wait | None = None
    is_waiting: bool = False
    # The calls of the sub-agents that needed an approval at that wait.
    child_calls: list[ToolCall] = field(default_factory=list)

    @property
    def is_over(self) -> bool:
        return self.wait is not None or not self.turn.is_live

    @property
    def calls(self) -> list[WaitingCall]:
        """The tool calls that the client must settle before the turn goes on."""
        if self.wait is None:
            return []
        needs, made = self.wait.needs, [*self.before, *self.rounds][-1].tool_calls or []
        made = [*made, *self.child_calls]
        return [WaitingCall(c.id, c.function, c.arguments, needs[c.id]) for c in made if c.id in needs]

    @property
    def earlier_sources(self) -> list[Source]:
        """The sources that the turn's tools returned in the rounds before this segment."""
        return [source for each in self.before for source in each.found]

    @property
    def has_called_tools(self) -> bool:
        """Whether the finished segment called a tool, in which case a retry would run that tool again."""
        return any(each.tool_calls for each in self.rounds)

    @property
    def failure(self) -> Failure | None:
        if self.wait:
            return None
        return ABORTED if self.turn.status == "aborted" else self.turn.error

    @property
    def finish_reason(self) -> str | None:
        return None if self.wait or not self.turn.result else self.turn.result.finish_reason

    @property
    def texts(self) -> list[str]:
        """The text of each round. Where the answer must fit a schema, the checked JSON is the only text."""
        if self.spec.output_schema is not None:
            texts = [""] * len(self.rounds)
            if texts and not self.wait and not self.failure and self.turn.result:
                texts[-1] = to_json(self.turn.result.output)
            return texts
        texts = []
        for each in self.rounds:
            is_prefilled = not texts and not self.number
            text = each.content.removeprefix(self.spec.prefill) if is_prefilled else each.content
            texts.append(text if any(texts) else self.opening(text))
        return texts

    @property
    def usage(self) -> Usage:
        spent = [each.usage for each in self.rounds if each.usage]
        counts = {name: sum(getattr(each, name) for each in spent) for name in _COUNTS}
        return msgspec.convert(counts, Usage)

    @property
    def cursor(self) -> EventCursor | None:
        """The place in the turn's events from which this segment is read."""
        return EventCursor(after_wait(self.after_attempt)) if self.after_attempt else None

    def opening(self, text: str) -> str:
        """Strips from the segment's first text the paragraph break after the previous segment."""
        return text.lstrip("\n") if self.before else text

    def following(self, spec: TurnSpec) -> Self:
        """Returns the segment that begins once this one's calls are settled."""
        assert self.wait
        return type(self)(
            turn=replace(self.turn, status="queued"),
            spec=spec,
            number=self.number + 1,
            before=[*self.before, *self.rounds],
            after_attempt=self.wait.attempt,
        )


async def read_segment(conn: AsyncConnection, user: User, turn_id: UUID, number: int | None) -> Segment:
    """Reads the segment with this number, or else the turn's newest."""
    row = await own_turn_row(conn, user.id, turn_id, _WHOLE_TURN)
    turn = from_row(row, Turn)
    spec, waits = msgspec.convert(row.spec, TurnSpec), msgspec.convert(row.waits, list[Wait])
    newest = len(waits) - (turn.status == "waiting")
    if (number := newest if number is None else number) > newest:
        raise NotFound("turn")
    rounds: list[Round] = []
    for entry in msgspec.convert(row.rounds or [], list[Round | list[Source]]):
        if isinstance(entry, Round):
            rounds.append(entry)
        else:
            rounds[-1].found += entry
    round_of = {call.id: place for place, each in enumerate(rounds, 1) for call in each.tool_calls or ()}
    bounds = [
        spec.given_rounds,
        *(wait.round or round_of[next(iter(wait.needs))] for wait in waits),
        len(rounds),
    ]
    segment = Segment(
        turn=turn,
        spec=spec,
        number=number,
        before=rounds[: bounds[number]],
        # The rounds that a turn is given count as its first attempt.
        after_attempt=waits[number - 1].attempt if number else int(spec.given_rounds > 0),
        wait=waits[number] if number < len(waits) else None,
        is_waiting=turn.status == "waiting" and number == newest,
    )
    if segment.is_over:
        segment.rounds = rounds[bounds[number] : bounds[number + 1]]
    if segment.wait and (children := set(filter(None, map(child_of, segment.wait.needs)))):
        segment.child_calls = await _calls_of(conn, children)
    return segment


async def _calls_of(conn: AsyncConnection, children: set[UUID]) -> list[ToolCall]:
    """Returns the tool calls of these child turns, with the ids that they have in their parent's waits."""
    made = select(turns.c.id, _message.tool_calls).where(turns.c.id.in_(children))
    made = made.where(_message.session_id == turns.c.session_id, _message.tool_calls.is_not(None))
    return [
        replace(call, id=child_call_id(child_id, call.id))
        for child_id, calls in await conn.execute(made.order_by(_message.id))
        for call in msgspec.convert(calls, list[ToolCall])
    ]
