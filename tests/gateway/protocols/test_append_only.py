"""Whatever events a reader missed before a `reset`, a client that can only append ends with the answer."""

import json
from datetime import UTC, datetime
from uuid import uuid4

from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.protocols.ai_sdk.frames import AiSdkEncoder
from gateway.protocols.hook.frames import HookEncoder
from gateway.streaming.reader import Frame
from shared.chats import MessageView, ToolCall, TurnResult, Usage, Version
from shared.events import AnswerDelta, Reset, ThoughtDelta, ToolCallResult, ToolCallStart, TurnDone
from tests.gateway.protocols.helpers import BREAK

DONE = TurnDone(
    TurnResult(
        answer="",
        message_id=uuid4(),
        finish_reason="stop",
        rounds=1,
        tool_calls=0,
        usage=Usage(),
        sources=[],
        memory=None,
    )
)


def message(role, content="", **fields):
    ids = {"id": uuid4(), "parent_id": None, "session_id": uuid4(), "turn_id": None}
    return MessageView(
        role=role, content=content, version=Version(1, 1), created_at=datetime.now(UTC), **ids, **fields
    )


class Worker:
    """Keeps an answer as a worker does, and gives the events of each move."""

    def __init__(self):
        self.stored, self.calls, self.text, self.thought = [], [], "", ""

    def move(self, kind, letter):
        if kind == "say":
            self.text += letter
            return [AnswerDelta(letter)]
        if kind == "think":
            self.thought += letter
            return [ThoughtDelta(letter)]
        if kind == "call":
            return self._call()
        if kind == "retry":
            self.text = self.thought = ""
        return [self.reset()]

    def reset(self):
        draft = [message("assistant", self.text, reasoning=self.thought)] if self.text or self.thought else []
        return Reset(self.stored + draft)

    def _call(self):
        calls = [ToolCall(f"call{len(self.calls) + number}", "tool", {}) for number in range(2)]
        self.calls += [call.id for call in calls]
        self.stored.append(message("assistant", self.text, reasoning=self.thought, tool_calls=calls))
        self.text = self.thought = ""
        metadata = {"is_error": False, "performance": {"response_time_ms": 0}}
        self.stored += [message("tool", "ok", tool_call_id=call.id, metadata=metadata) for call in calls]
        return [
            *(ToolCallStart(call.id, "tool", {}, len(self.calls) // 2) for call in calls),
            *(ToolCallResult(call.id, "tool", "ok", False, 0, []) for call in calls),
        ]


def play(moves):
    """Of a move's events only so many arrive. After a loss none do, until a reset."""
    worker, events, lost = Worker(), [], False
    for kind, letter, arrive in moves:
        made = worker.move(kind, letter)
        lost = lost and not isinstance(made[0], Reset)
        events += [] if lost else made[:arrive]
        lost = lost or arrive < len(made)
    return worker, [*events, *([worker.reset()] if lost else []), DONE]


def chunks_of(encoder, events):
    *lines, last = b"".join(encoder.encode(Frame("", event, b"")) for event in events).strip().split(b"\n\n")
    assert last == b"data: [DONE]"
    return [json.loads(line.removeprefix(b"data: ")) for line in lines]


MOVES = st.lists(
    st.tuples(
        st.sampled_from(["say", "think", "call", "retry", "restate"]),
        st.sampled_from("ab"),
        st.sampled_from([4, 4, 4, 4, 3, 2, 1, 0]),
    ),
    min_size=4,
    max_size=16,
)


@given(MOVES)
@settings(derandomize=True, max_examples=100, deadline=None)
def test_a_hook_ends_with_the_answer(moves):
    worker, events = play(moves)
    chunks = chunks_of(HookEncoder(starts_again=False), events)
    text = "".join(chunk.get("content", "") for chunk in chunks)
    data = {name: value for chunk in chunks for name, value in chunk.get("data", {}).items()}

    assert text.split(BREAK)[-1] == worker.reset().answer
    assert BREAK not in text or any(kind == "retry" for kind, *_ in moves)
    assert data.get("reasoning", "") == "".join(each.reasoning or "" for each in worker.reset().messages)
    assert [(tool["id"], tool["round"], tool["status"]) for tool in data.get("tools", [])] == [
        (call, number // 2 + 1, "done") for number, call in enumerate(worker.calls)
    ]


@given(MOVES)
@settings(derandomize=True, max_examples=100, deadline=None)
def test_the_ai_sdk_ends_with_the_answer_and_every_part_is_closed(moves):
    worker, events = play(moves)
    chunks = chunks_of(AiSdkEncoder(()), events)
    text = "".join(chunk["delta"] for chunk in chunks if chunk["type"] == "text-delta")
    assert text.split(BREAK)[-1] == worker.reset().answer
    for kind in ("tool-input-available", "tool-output-available"):
        assert [chunk["toolCallId"] for chunk in chunks if chunk["type"] == kind] == worker.calls

    part = None
    for chunk in chunks:
        kind, _, phase = chunk["type"].partition("-")
        this = (kind, chunk["id"]) if "id" in chunk else None
        assert part == (None if phase == "start" else this)
        part = None if phase == "end" else this


def test_whole_values_cost_a_hook_no_more_than_a_multiple_of_their_size():
    def bytes_sent(count):
        worker = Worker()
        events = [ThoughtDelta("word ")] * (10 * count)
        events += [event for _ in range(count // 10) for event in worker.move("call", "")]
        return len(json.dumps(chunks_of(HookEncoder(starts_again=False), [*events, DONE])))

    assert bytes_sent(800) < 6 * bytes_sent(200)
