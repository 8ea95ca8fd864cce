"""A chat's stored messages as the AI SDK's `UIMessage`s, with the parts that their streams have built."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal
from uuid import UUID

from gateway.bodies import parse_json
from gateway.chats.access import ChatRow
from gateway.chats.turn_records import TurnRecord
from gateway.protocols.ai_sdk.answers import STILL_WORKING
from gateway.protocols.ai_sdk.frames import source_chunk
from gateway.streaming.append_only import Chunk, closing, opening
from shared.chats import MessageView, ToolCall, ToolResult
from shared.errors import Malformed, TooLarge
from shared.events import TurnStarted, last_event
from shared.settings.limits import Limits
from shared.text import to_json
from shared.turns.calls import Decision
from shared.turns.delegation import child_of


@dataclass(slots=True)
class StoredUiMessage:
    """A `UIMessage` of the AI SDK: a question, or a whole answer."""

    id: str
    role: Literal["user", "assistant"]
    parts: list[dict[str, Any]]
    metadata: dict[str, Any] = field(default_factory=dict)


def ui_messages(
    chat: ChatRow,
    path: Sequence[MessageView],
    names: dict[UUID, str],
    records: dict[UUID, TurnRecord],
    limits: Limits,
) -> list[StoredUiMessage]:
    """Makes one message of each session on this part of a path. `names` are the client's ids of questions."""
    messages = []
    for _, group in groupby(path, attrgetter("session_id")):
        first, *_ = session = list(group)
        if first.role == "user":
            messages.append(_question(first, names.get(first.id)))
        else:
            record = records.get(first.turn_id) if first.turn_id else None
            parts = list(_answer_parts(session, record, limits))
            metadata = _answer_metadata(chat, session, record, limits.wait_seconds)
            messages.append(StoredUiMessage(str(first.session_id), "assistant", parts, metadata))
    return messages


def _question(question: MessageView, name: str | None) -> StoredUiMessage:
    parts: list[Chunk] = [
        {
            "type": "file",
            "mediaType": each.media_type,
            "filename": each.name,
            "url": f"/v1/attachments/{each.id}",
        }
        for each in question.attachments
    ]
    if question.content or not parts:
        parts.append({"type": "text", "text": question.content})
    metadata = question.metadata.get("custom_data") or {}
    return StoredUiMessage(name or str(question.session_id), "user", parts, metadata)


def _answer_parts(session: list[MessageView], record: TurnRecord | None, limits: Limits) -> Iterator[Chunk]:
    results = {each.tool_call_id: each.result for each in session if each.role == "tool"}
    cited = set()
    for message in session:
        if message.role == "tool":
            for source in map(source_chunk, message.sources):
                if source["sourceId"] not in cited:
                    cited.add(source["sourceId"])
                    yield source
            continue
        yield {"type": "step-start"}
        if message.reasoning:
            yield {"type": "reasoning", "text": message.reasoning, "state": "done"}
        if message.content:
            yield {"type": "text", "text": message.content, "state": "done"}
        for call in message.tool_calls or ():
            if state := _call_state(call, results.get(call.id), record, limits):
                yield {
                    "type": f"tool-{call.function}",
                    "toolCallId": call.id,
                    "input": call.arguments,
                } | state
    for asked in record.waiting_for if record else ():
        if child_of(asked.id):
            yield {
                "type": f"tool-{asked.name}",
                "toolCallId": asked.id,
                "input": asked.arguments,
                "providerExecuted": True,
                "state": "approval-requested",
                "approval": {"id": asked.id},
            }


def _call_state(
    call: ToolCall, result: ToolResult | None, record: TurnRecord | None, limits: Limits
) -> Chunk | None:
    """Gives the fields of a tool part that tell how far its call has come, or None to leave the call out."""
    decision = record.decisions.get(call.id) if record else None
    if decision and (sent := decision.result):
        return _outcome(sent.content if sent.is_error else _as_sent(sent.content, limits), sent.is_error)
    needs = {each.id: each.needs for each in record.waiting_for} if record else {}
    if record and not result and not decision and call.function in record.client_tools:
        # As in the stream, the client learns of such a call only once the round's approvals are settled.
        is_due = needs.get(call.id) == "result" and "approval" not in needs.values()
        return {"state": "input-available"} if is_due else None
    state: Chunk = {"providerExecuted": True}
    if decision:
        state["approval"] = _approval(call, decision)
    if result and decision and not decision.approve:
        return state | {"state": "output-denied"}
    if result:
        return state | _outcome(result.content, result.is_error)
    if call.id in needs and not decision:
        return state | {"state": "approval-requested", "approval": {"id": call.id}}
    if needs and not decision:
        return state | _outcome(STILL_WORKING, is_error=False)
    return state | {"state": "approval-responded" if decision else "input-available"}


def _outcome(value: Any, is_error: bool) -> Chunk:
    if is_error:
        return {"state": "output-error", "errorText": value}
    return {"state": "output-available", "output": value}


def _approval(call: ToolCall, decision: Decision) -> Chunk:
    reason = {} if decision.reason is None else {"reason": decision.reason}
    return {"id": call.id, "approved": decision.approve, **reason}


def _as_sent(result: str, limits: Limits) -> Any:
    """A client's result is stored as text. One that was an object or a list is given back as such."""
    if result.startswith(("{", "[")):
        with suppress(Malformed, TooLarge):
            # The client may send it once more, and it must then equal the stored text.
            if to_json(value := parse_json(result.encode(), limits)) == result:
                return value
    return result


def _answer_metadata(
    chat: ChatRow, session: list[MessageView], record: TurnRecord | None, wait_seconds: float
) -> Chunk:
    first, last = session[0], session[-1]
    if record is None:
        ids: dict[str, UUID | None] = {"chat_id": chat.uid, "session_id": first.session_id}
        return ids | {"user_message_id": first.parent_id, "message_id": last.id, "status": last.status}
    assert first.parent_id
    newest = next(each for each in reversed(session) if each.role == "assistant")
    model, agent = newest.model_id or record.model, newest.agent or record.agent
    metadata = opening(TurnStarted(record.id, chat.uid, first.session_id, first.parent_id, model, agent))
    # The turn was read after the messages. If it has moved on since, these are of an answer still running.
    if record.result and record.result.message_id == last.id:
        return metadata | closing(last_event(last.status, record.result, last.error))
    made = {call.id for call in newest.tool_calls or ()}
    if any(call.id in made or child_of(call.id) for call in record.waiting_for):
        expires_at = record.status_since + timedelta(seconds=wait_seconds)
        return metadata | {"status": "waiting", "expires_at": expires_at}
    return metadata
