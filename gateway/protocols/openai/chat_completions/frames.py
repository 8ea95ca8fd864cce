"""A segment as a chat completion, or as its chunks. The agent's own tool calls are not shown."""

import time
from typing import Any

from fastapi import Response
from msgspec.json import encode

from gateway.protocols.openai.common import (
    clients_name,
    error_of,
    failure_response,
    json_response,
    own_fields,
)
from gateway.streaming.append_only import DONE, Chunk, data_lines
from gateway.streaming.reader import Frame
from gateway.streaming.segments import Segment
from gateway.streaming.sse import data_line
from gateway.turns.replies import RepeatSkipper
from shared.chats import Failure, Usage
from shared.events import AnswerDelta, ThoughtDelta
from shared.text import to_json


def completion(model: str, stored: Segment) -> Response:
    if failure := stored.failure:
        return failure_response(stored, failure)
    text = "".join(stored.texts)
    message: Chunk = {"role": "assistant", "content": text or (None if stored.wait else ""), "refusal": None}
    if reasoning := "".join(each.reasoning or "" for each in stored.rounds):
        message["reasoning_content"] = reasoning
    if stored.wait:
        message["tool_calls"] = _tool_calls(stored)
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish_reason(stored)}
    body = _head("chat.completion", model, stored) | {"choices": [choice], "usage": _usage(stored.usage)}
    return json_response(body | own_fields(stored))


class ChunkWriter:
    def __init__(self, model: str, segment: Segment, *, with_usage: bool) -> None:
        self._head = _head("chat.completion.chunk", model, segment)
        self._repeats = RepeatSkipper(segment)
        self._segment = segment
        self._with_usage = with_usage

    def begin(self) -> bytes:
        return data_lines([self._chunk({"role": "assistant", "content": ""}) | own_fields(self._segment)])

    def encode(self, frame: Frame) -> bytes:
        if type(event := frame.event) is AnswerDelta:
            text = self._repeats.unsent(event)
            return data_line(encode(self._chunk({"content": text}))) if text else b""
        chunks = []
        for step in self._repeats.steps(event):
            if isinstance(step, AnswerDelta):
                chunks.append(self._chunk({"content": step.text}))
            elif isinstance(step, ThoughtDelta):
                chunks.append(self._chunk({"reasoning_content": step.text}))
        return data_lines(chunks)

    def finish(self, stored: Segment) -> bytes:
        if failure := stored.failure:
            return self.break_off(failure)
        chunks = [self._chunk({"content": rest})] if (rest := self._repeats.rest(stored)) else []
        for index, call in enumerate(_tool_calls(stored)):
            chunks.append(self._chunk({"tool_calls": [{"index": index, **call}]}))
        chunks.append(self._chunk({}, _finish_reason(stored)) | own_fields(stored))
        if self._with_usage:
            chunks.append(self._head | {"choices": [], "usage": _usage(stored.usage)})
        return data_lines(chunks) + DONE

    def break_off(self, failure: Failure) -> bytes:
        # With no finish reason and no `[DONE]`, even a client that knows no errors sees that it is not whole.
        return data_lines([{"error": error_of(failure)}])

    def _chunk(self, delta: Chunk, finish_reason: str | None = None) -> Chunk:
        return self._head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def _head(kind: str, model: str, segment: Segment) -> Chunk:
    return {
        "id": f"chatcmpl-{segment.turn.id.hex}-{segment.number}",
        "object": kind,
        "created": int(time.time()),
        "model": model,
    }


def _tool_calls(stored: Segment) -> list[Chunk]:
    return [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": clients_name(call.name), "arguments": to_json(call.arguments)},
        }
        for call in stored.calls
    ]


def _finish_reason(stored: Segment) -> str:
    if stored.finish_reason in ("length", "content_filter"):
        return stored.finish_reason
    return "tool_calls" if stored.wait else "stop"


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
