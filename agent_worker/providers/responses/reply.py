"""Decodes a streamed reply of OpenAI's Responses API."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from agent_worker.providers import failures
from agent_worker.providers.failures import ProviderError
from agent_worker.providers.model import Reply
from agent_worker.providers.reading import Decoder, parse_event, read_count, storable
from shared.chats import Usage

_ANSWER_DELTAS = {"response.output_text.delta", "response.refusal.delta"}
_THOUGHT_DELTAS = {"response.reasoning_summary_text.delta", "response.reasoning_text.delta"}
_ENDINGS = {"response.completed", "response.incomplete", "response.failed"}
_FINISH_REASONS = {"max_output_tokens": "length", "content_filter": "content_filter"}
# An error within a stream has no HTTP status, so it is given the one that it would have had.
_STATUS_BY_CODE = {"server_error": 500, "server_is_overloaded": 503, "rate_limit_exceeded": 429}
_REFUSING_CODES = ("invalid", "image", "policy")


class Part(Struct):
    text: str = ""
    refusal: str = ""


class Item(Struct):
    type: str
    id: str | None = None
    content: list[Part] | None = None
    phase: str | None = None
    summary: list[Part] | None = None
    encrypted_content: str | None = None
    call_id: str = ""
    name: str = ""
    arguments: str = ""


class Error(Struct):
    code: str | int | None = None
    message: str = ""


class Response(Struct):
    error: Error | None = None
    incomplete_details: dict[str, Any] | None = None
    usage: dict[str, Any] | None = None


class Event(Struct):
    type: str = ""
    delta: Any = None
    item: Item | None = None
    response: Response | None = None
    # An `error` event has these two either itself or under `error`.
    code: str | int | None = None
    message: str = ""
    error: Error | None = None


_EVENT = msgspec.json.Decoder(Event)


class ResponsesDecoder(Decoder):
    def __init__(self, reply: Reply, taken_ids: Iterable[str] = ()) -> None:
        super().__init__(reply, taken_ids)
        self._items: list[Item] = []
        # The item that has begun and is not done.
        self._open_item: Item | None = None

    def _read_event(self, data: bytes) -> None:
        event = parse_event(data, _EVENT)
        if isinstance(event.delta, str):
            self._read_delta(event.type, event.delta)
        elif event.type == "response.reasoning_summary_part.added" and self._has_thought:
            self._think("\n\n")
        elif event.type == "response.output_item.added":
            self._grow(1)
            self._open_item = event.item
        elif event.type == "response.output_item.done" and event.item:
            # A quarter, since most of an item was counted as its deltas came.
            self._grow(len(data) // 4)
            self._items.append(event.item)
            self._open_item = None
        elif event.type in _ENDINGS and event.response:
            self._end(event.type, event.response)
        elif event.type == "error" or event.error:
            raise _complaint(event.error or Error(event.code, event.message))

    def _read_delta(self, kind: str, text: str) -> None:
        if kind in _ANSWER_DELTAS:
            self._say(text)
        elif kind in _THOUGHT_DELTAS:
            self._think(text)
        else:
            # A call's arguments are read from its finished item, but their pieces are no silence.
            self._grow(1)

    def _end(self, kind: str, response: Response) -> None:
        self._reply.usage = _usage(response.usage)
        if kind == "response.failed":
            raise _complaint(response.error or Error())
        if kind == "response.completed":
            self._finish_reason = "stop"
        elif reason := _FINISH_REASONS.get(str((response.incomplete_details or {}).get("reason"))):
            self._finish_reason = reason
        else:
            raise failures.interrupted()
        self.done = True

    def _complete(self) -> None:
        reply = self._reply
        if reply.finish_reason == "content_filter":
            if not self._has_answer:
                raise failures.declined()
            return
        items = [*self._items, self._open_item] if self._open_item else self._items
        calls = [item for item in items if item.type == "function_call"]
        for call in calls:
            self._add_call(call.call_id, call.name, call.arguments, is_last=call is calls[-1])
        if calls and reply.finish_reason == "stop":
            reply.finish_reason = "tool_calls"
        if not self._open_item and _can_go_back(items):
            reply.provider_state = storable(
                {"items": [state for item in items if (state := _state_of(item))]}
            )


def _can_go_back(items: list[Item]) -> bool:
    """Tells whether the output items are needed as provider state, and complete enough to send back."""
    thoughts = [item for item in items if item.type == "reasoning"]
    return (
        bool(thoughts or any(item.phase for item in items))
        and all(item.id for item in items)
        and all(item.encrypted_content or item.content for item in thoughts)
        and items[-1].type != "reasoning"
    )


def _state_of(item: Item) -> dict[str, Any] | None:
    """Returns an output item as provider state, without a tool call's name and arguments."""
    state: dict[str, Any] = {"type": item.type, "id": item.id}
    if item.type == "reasoning":
        state["summary"] = [{"type": "summary_text", "text": part.text} for part in item.summary or ()]
        if item.encrypted_content:
            return state | {"encrypted_content": item.encrypted_content}
        return state | {
            "content": [{"type": "reasoning_text", "text": part.text} for part in item.content or ()]
        }
    if item.type == "message":
        texts = [part.text or part.refusal for part in item.content or ()]
        state["content"] = [{"type": "output_text", "text": text, "annotations": []} for text in texts]
        return (
            state
            | {"role": "assistant", "status": "completed"}
            | ({"phase": item.phase} if item.phase else {})
        )
    return state if item.type == "function_call" else None


def _usage(counts: dict[str, Any] | None) -> Usage | None:
    prompt, completion = read_count(counts, "input_tokens"), read_count(counts, "output_tokens")
    if not counts or not prompt or completion is None:
        return None
    of_input, of_output = counts.get("input_tokens_details"), counts.get("output_tokens_details")
    return Usage(
        prompt_tokens=prompt,
        completion_tokens=completion,
        total_tokens=prompt + completion,
        cached_tokens=min(read_count(of_input, "cached_tokens") or 0, prompt),
        cache_write_tokens=min(read_count(of_input, "cache_write_tokens") or 0, prompt),
        reasoning_tokens=min(read_count(of_output, "reasoning_tokens") or 0, completion),
    )


def _complaint(error: Error) -> ProviderError:
    code = str(error.code)
    status = 400 if any(word in code for word in _REFUSING_CODES) else _STATUS_BY_CODE.get(code)
    return ProviderError(msgspec.json.encode(error), status)
