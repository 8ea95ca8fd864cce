"""The Vercel AI SDK's UI message stream, with only the chunks that both `ai` 6 and 7 know."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

from fastapi import Response
from pydantic import Field

from gateway.chats.access import chat_by_key, live_turn_id
from gateway.dialects.bodies import (
    DialectOptions,
    Items,
    ListOptions,
    Name,
    Part,
    SentMessage,
    split_off_question,
    with_metadata_of,
)
from gateway.dialects.onward import DONE, Chunk, Onward, Step, ThoughtDropped, closing, data_lines, opening
from gateway.dialects.spots import Asking, chat_key, for_regenerate_by_name
from gateway.relay.reader import Frame
from gateway.relay.response import EventStream
from gateway.state import Gateway
from gateway.turns.accept import accept
from gateway.turns.routes import stream_to_sender
from gateway.turns.spots import FindSpot
from gateway.turns.store import own_turn
from shared.errors import Invalid
from shared.events import (
    Aborted,
    AnswerDelta,
    Error,
    LastEvent,
    ThoughtDelta,
    ToolCallResult,
    ToolCallStart,
    TurnDone,
    TurnStarted,
)
from shared.messages import Source

_HEADERS = {"X-Vercel-AI-UI-Message-Stream": "v1"}
_FINISH_REASONS: dict[str | None, str] = {
    "stop": "stop",
    "length": "length",
    "content_filter": "content-filter",
}


class UiMessage(SentMessage):
    parts: Items[Part]

    def pieces(self) -> list[Part]:
        return self.parts


class AiSdkRequest(ListOptions):
    id: Name | None = None
    """Any name for the chat. Without it, the user's standing chat."""
    messages: Items[UiMessage] | None = None
    message: UiMessage | None = None
    """In place of `messages`, for a transport that sends the last one alone."""
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: Name | None = Field(None, alias="messageId")


async def answer(gateway: Gateway, user_id: str, body: AiSdkRequest) -> Response:
    options, find = _read(gateway, user_id, body)
    accepted = await accept(gateway, user_id, options, find)
    return stream_to_sender(gateway, accepted.turn, options, AiSdkEncoder().encode, _HEADERS)


async def resume(gateway: Gateway, user_id: str, chat_name: str) -> Response:
    """From the start: the client builds the message anew, and replaces the one that has the same id."""
    async with gateway.db.connection() as conn:
        chat = await chat_by_key(conn, user_id, chat_key(chat_name))
        if not chat or not (turn_id := await live_turn_id(conn, chat)):
            return Response(status_code=204)
        turn = await own_turn(conn, user_id, turn_id)
    return EventStream(gateway.relay, turn, encode=AiSdkEncoder().encode, headers=_HEADERS)


def _read(gateway: Gateway, user_id: str, body: AiSdkRequest) -> tuple[DialectOptions, FindSpot]:
    messages = body.messages or ([body.message] if body.message else [])
    regenerating = body.trigger == "regenerate-message"
    if regenerating and not messages:
        return body, partial(for_regenerate_by_name, user_id=user_id, chat_name=body.id, name=body.message_id)
    if not regenerating and messages and messages[-1].role != "user":
        # The client would add what we send to that message.
        raise Invalid("no_question", "The last message is not the user's. Send a new one, or regenerate.")
    earlier, question = split_off_question(messages)
    whole_list = body.whole_list if body.messages else False
    asking = Asking(user_id, gateway.settings, body.id, question.text(), question.id, earlier, whole_list)
    # To regenerate, the client has cut its list after the question, whichever id it was given.
    target = question.id if regenerating else body.message_id
    find: FindSpot = partial(asking.redo, target=target) if target or regenerating else asking.send
    return with_metadata_of(question, body), find


class AiSdkEncoder:
    """A round is a step. A delta outside a part that is open would make the client throw."""

    def __init__(self) -> None:
        self._onward = Onward()
        self._step: Literal["none", "open", "has_results"] = "none"
        self._part: Literal["text", "reasoning"] | None = None
        self._parts = 0
        self._sources: set[str] = set()

    def encode(self, frame: Frame) -> bytes:
        chunks = [chunk for step in self._onward.steps(frame.event) for chunk in self._chunks(step)]
        return data_lines(chunks) + (DONE if isinstance(frame.event, LastEvent) else b"")

    def _chunks(self, step: Step) -> Iterator[Chunk]:
        match step:
            case TurnStarted():
                yield {"type": "start", "messageId": step.session_id, "messageMetadata": opening(step)}
            case AnswerDelta(text):
                yield from self._delta("text", text)
            case ThoughtDelta(text):
                yield from self._delta("reasoning", text)
            case ThoughtDropped():
                yield from self._end_part()
            case ToolCallStart():
                yield from self._enter_step()
                yield from self._end_part()
                yield _tool("tool-input-available", step.id, toolName=step.name, input=step.arguments)
            case ToolCallResult():
                yield from self._result(step)
            case TurnDone() | Aborted() | Error():
                yield from self._end(step)

    def _delta(self, kind: Literal["text", "reasoning"], text: str) -> Iterator[Chunk]:
        yield from self._enter_step()
        if self._part != kind:
            yield from self._end_part()
            self._part, self._parts = kind, self._parts + 1
            yield {"type": f"{kind}-start", "id": str(self._parts)}
        yield {"type": f"{kind}-delta", "id": str(self._parts), "delta": text}

    def _result(self, result: ToolCallResult) -> Iterator[Chunk]:
        yield from self._end_part()
        self._step = "has_results"
        if result.is_error:
            yield _tool("tool-output-error", result.id, errorText=result.content)
        else:
            yield _tool("tool-output-available", result.id, output=result.content)
        for chunk in map(_source, result.sources):
            if chunk["sourceId"] not in self._sources:
                self._sources.add(chunk["sourceId"])
                yield chunk

    def _end(self, last: LastEvent) -> Iterator[Chunk]:
        yield from self._end_part()
        if self._step != "none":
            yield {"type": "finish-step"}
        yield {"type": "message-metadata", "messageMetadata": closing(last)}
        if isinstance(last, Error):
            yield {"type": "error", "errorText": last.message}
        elif isinstance(last, Aborted):
            yield {"type": "abort"}
        else:
            yield {"type": "finish", "finishReason": _FINISH_REASONS.get(last.result.finish_reason, "other")}

    def _enter_step(self) -> Iterator[Chunk]:
        if self._step == "has_results":
            yield {"type": "finish-step"}
        if self._step != "open":
            self._step = "open"
            yield {"type": "start-step"}

    def _end_part(self) -> Iterator[Chunk]:
        if self._part:
            yield {"type": f"{self._part}-end", "id": str(self._parts)}
            self._part = None


def _tool(kind: str, call_id: str, **fields: object) -> Chunk:
    # Without `providerExecuted` the client would try to run the tool, and might send the result back.
    return {"type": kind, "toolCallId": call_id, "providerExecuted": True, **fields}


def _source(source: Source) -> Chunk:
    details = {"anabranch": {"snippet": source.snippet, "revision": source.revision}}
    chunk = {"sourceId": source.url or source.path, "title": source.title, "providerMetadata": details}
    if source.url:
        return {"type": "source-url", "url": source.url, **chunk}
    return {"type": "source-document", "mediaType": "text/plain", "filename": source.path, **chunk}
