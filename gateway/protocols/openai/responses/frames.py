"""A segment as the events of a response.

The same log always gives the same events with the same numbers, which is what lets a stream be resumed.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from gateway.protocols.openai.common import error_of
from gateway.protocols.openai.responses import objects
from gateway.streaming.append_only import DONE, Chunk, Step
from gateway.streaming.cursor import parse_cursor
from gateway.streaming.reader import Frame
from gateway.streaming.segments import Segment
from gateway.streaming.sse import data_line
from gateway.turns.replies import CannotContinue, RepeatSkipper
from shared.bus.turn_log import first_epoch
from shared.chats import Failure
from shared.events import AnswerDelta, Event, Reset, ThoughtDelta, ToolCallResult, ToolCallStart

# `response.created` and `response.in_progress`, which are the same whatever the log holds.
_OPENING_EVENTS = 2
_LAST_EVENTS = {"completed": "response.completed", "failed": "response.failed"}
_NOT_RESUMABLE = Failure(
    "stream_not_resumable",
    "The events that you had are no longer kept. Retrieve the response, or stream it from its start.",
    retryable=False,
)


@dataclass(slots=True)
class _OpenItem:
    is_message: bool
    # The fields that name its one part in an event.
    place: Chunk
    pieces: list[str] = field(default_factory=list)


class EventWriter:
    """Encodes a segment as Responses API events. The agent's own tool calls are not shown."""

    _ending = DONE

    def __init__(self, segment: Segment, starting_after: int = -1) -> None:
        self._segment = segment
        self._repeats = RepeatSkipper(segment)
        self._starting_after = starting_after
        self._number = 0
        self._items = 0
        self._round = len(segment.before) + 1
        self._open: _OpenItem | None = None
        self._sources = segment.earlier_sources

    def begin(self) -> bytes:
        response = objects.opening_object(self._segment)
        return self._lines(
            {"type": kind, "response": response} for kind in ("response.created", "response.in_progress")
        )

    def encode(self, frame: Frame) -> bytes:
        if type(frame.event) is AnswerDelta:
            text = self._repeats.unsent(frame.event)
            return self._lines(self._delta(text, is_message=True)) if text else b""
        if isinstance(frame.event, Reset) and not self._opens_the_segment(frame):
            self._check_resumable()
        return self._lines(
            [event for step in self._repeats.steps(frame.event) for event in self._events(step)]
        )

    def finish(self, stored: Segment) -> bytes:
        response, events = objects.response_object(stored), list[Chunk]()
        if not stored.failure and (rest := self._repeats.rest(stored)):
            events += self._delta(rest, is_message=True)
        events += self._close("completed" if response["status"] == "completed" else "incomplete")
        for call in stored.calls:
            events += self._call(objects.call_item(stored, call))
        if response["status"] == "failed" and stored.failure:
            events.append(_error(stored.failure))
        events.append(
            {"type": _LAST_EVENTS.get(response["status"], "response.incomplete"), "response": response}
        )
        return self._lines(events) + self._ending

    def break_off(self, failure: Failure) -> bytes:
        self._number = max(self._number, self._starting_after + 1)
        events = [_error(failure)]
        # A response in the background has not failed: it goes on, and can be retrieved.
        if failure is not _NOT_RESUMABLE and self._segment.spec.on_disconnect == "abort":
            failed = {"status": "failed", "error": {"code": failure.code, "message": failure.message}}
            events.append(
                {"type": "response.failed", "response": objects.opening_object(self._segment) | failed}
            )
        return self._lines(events)

    def from_rows(self) -> bytes:
        """Rebuilds a segment's whole stream from Postgres, once a later one has replaced its log."""
        segment, opening = self._segment, self.begin()
        try:
            self._check_resumable()
        except CannotContinue as trouble:
            return self.break_off(trouble.failure)
        steps = [step for event in _retold(segment) for step in self._repeats.steps(event)]
        said = self._lines([event for step in steps for event in self._events(step)])
        return opening + said + self.finish(segment)

    def _opens_the_segment(self, frame: Frame) -> bool:
        """Tells whether this is the `reset` with which the attempt after a wait begins."""
        attempt, epoch = self._segment.after_attempt, parse_cursor(frame.cursor).position.epoch
        return attempt > 0 and epoch == first_epoch(attempt + 1) + 1

    def _check_resumable(self) -> None:
        """Refuses to resume a stream across a `reset`, which hides which events the client has received."""
        if self._starting_after >= max(self._number, _OPENING_EVENTS):
            raise CannotContinue(_NOT_RESUMABLE)

    def _events(self, step: Step) -> Iterator[Chunk]:
        match step:
            case AnswerDelta(text):
                yield from self._delta(text, is_message=True)
            # Thought that comes after a round's text is in the final response only.
            case ThoughtDelta(text) if not (self._open and self._open.is_message):
                yield from self._delta(text, is_message=False)
            case ToolCallStart():
                yield from self._close("completed")
                self._round = step.round + 1
            case ToolCallResult():
                self._sources += step.sources

    def _delta(self, text: str, *, is_message: bool) -> Iterator[Chunk]:
        if not self._open or self._open.is_message != is_message:
            yield from self._close("completed")
            yield from self._begin_item(is_message=is_message)
        assert self._open
        self._open.pieces.append(text)
        if is_message:
            yield {"type": "response.output_text.delta", **self._open.place, "delta": text, "logprobs": []}
        else:
            yield {"type": "response.reasoning_summary_text.delta", **self._open.place, "delta": text}

    def _begin_item(self, *, is_message: bool) -> Iterator[Chunk]:
        id_ = objects.item_id("msg" if is_message else "rs", self._segment, self._round)
        place = {
            "item_id": id_,
            "output_index": self._items,
            "content_index" if is_message else "summary_index": 0,
        }
        self._open = _OpenItem(is_message, place)
        if is_message:
            yield self._item_event("added", objects.message_item(id_, [], "in_progress"))
            yield {"type": "response.content_part.added", **place, "part": objects.text_part("")}
        else:
            yield self._item_event("added", objects.reasoning_item(id_, []))
            yield {"type": "response.reasoning_summary_part.added", **place, "part": objects.summary_part("")}

    def _close(self, status: str) -> Iterator[Chunk]:
        if not (item := self._open):
            return
        self._open, place, text = None, item.place, "".join(item.pieces)
        if item.is_message:
            part = objects.text_part(text, self._sources)
            for index, annotation in enumerate(part["annotations"]):
                added = {"annotation_index": index, "annotation": annotation}
                yield {"type": "response.output_text.annotation.added", **place, **added}
            yield {"type": "response.output_text.done", **place, "text": text, "logprobs": []}
            yield {"type": "response.content_part.done", **place, "part": part}
            yield self._item_event("done", objects.message_item(place["item_id"], [part], status))
        else:
            part = objects.summary_part(text)
            yield {"type": "response.reasoning_summary_text.done", **place, "text": text}
            yield {"type": "response.reasoning_summary_part.done", **place, "part": part}
            yield self._item_event("done", objects.reasoning_item(place["item_id"], [part]))

    def _call(self, item: Chunk) -> Iterator[Chunk]:
        place = {"item_id": item["id"], "output_index": self._items}
        if item["type"] == "mcp_approval_request":
            yield self._item_event("added", item)
        elif item["type"] == "custom_tool_call":
            yield self._item_event("added", item | {"input": "", "status": "in_progress"})
            yield {"type": "response.custom_tool_call_input.delta", **place, "delta": item["input"]}
            yield {"type": "response.custom_tool_call_input.done", **place, "input": item["input"]}
        else:
            arguments = item["arguments"]
            yield self._item_event("added", item | {"arguments": "", "status": "in_progress"})
            yield {"type": "response.function_call_arguments.delta", **place, "delta": arguments}
            yield {
                "type": "response.function_call_arguments.done",
                **place,
                "name": item["name"],
                "arguments": arguments,
            }
        yield self._item_event("done", item)

    def _item_event(self, moment: str, item: Chunk) -> Chunk:
        event = {"type": f"response.output_item.{moment}", "output_index": self._items, "item": item}
        self._items += moment == "done"
        return event

    def _lines(self, events: Iterable[Chunk]) -> bytes:
        lines = []
        for event in events:
            if self._number > self._starting_after:
                event["sequence_number"] = self._number
                lines.append(self._line(event))
            self._number += 1
        return b"".join(lines)

    def _line(self, event: Chunk) -> bytes:
        return b"event: %b\n%b" % (event["type"].encode(), data_line(msgspec.json.encode(event)))


class MessageWriter(EventWriter):
    """Encodes each Responses API event as plain JSON, to be sent as one WebSocket message."""

    _ending = b""

    def _line(self, event: Chunk) -> bytes:
        # There an `error` is a request's last event. This one is followed by `response.failed`.
        return b"" if event["type"] == "error" else msgspec.json.encode(event) + b"\n"


def _retold(segment: Segment) -> Iterator[Event]:
    """Yields a segment's stored rounds as the events that would have streamed them."""
    for number, each in enumerate(segment.rounds, len(segment.before) + 1):
        if each.reasoning:
            yield ThoughtDelta(each.reasoning)
        yield AnswerDelta(each.content)
        for call in each.tool_calls or ():
            yield ToolCallStart(call.id, call.function, call.arguments, number)
        # Of the results, a response shows only the sources, so one event stands for them all.
        yield ToolCallResult(id="", name="", content="", is_error=False, duration_ms=0, sources=each.found)


def _error(failure: Failure) -> dict[str, Any]:
    # OpenAI's types have these fields at the top. Its SDKs and the specification look in `error`.
    error = error_of(failure)
    return error | {"type": "error", "error": error}
