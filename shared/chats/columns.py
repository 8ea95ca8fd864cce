"""Maps a message to the columns of `chat_messages`, and back."""

from collections.abc import Mapping
from typing import Any

import msgspec

from shared.chats.messages import (
    Attachment,
    Message,
    Part,
    Reasoning,
    ResultsShown,
    Source,
    TaggedPart,
    Text,
    ToolCall,
    ToolResult,
)


def to_columns(message: Message) -> dict[str, Any]:
    result = message.result
    digest = (result or message).sent_digest
    return {
        "uid": message.id,
        "client_id": message.client_id,
        "role": message.role,
        "content": message.text,
        "parts": [part for part in message.parts if isinstance(part, TaggedPart)] or None,
        "agent": message.agent,
        "model_id": message.model,
        "reasoning": message.reasoning or None,
        "attachments": attachments_column(message),
        "tool_calls": message.calls or None,
        "tool_call_id": result and result.call_id,
        "sources": result.sources if result else [],
        "metadata": (_result_metadata(result) if result else {})
        | ({"sent_digest": digest} if digest else {}),
        "provider_state": message.provider_state,
        "broken_calls": message.broken_calls or None,
        "results_shown": message.results_shown if message.results_shown.results else None,
    }


def from_columns(row: Mapping[Any, Any]) -> Message:
    """Reads what `to_columns` wrote. A column that the query left out counts as empty."""
    message = Message(row["role"], _parts(row), id=row["uid"], provider_state=row.get("provider_state"))
    message.client_id, message.agent = row.get("client_id"), row.get("agent")
    message.model = row.get("model_id")
    if broken_calls := row.get("broken_calls"):
        message.broken_calls = broken_calls
    if results_shown := row.get("results_shown"):
        message.results_shown = ResultsShown(**results_shown)
    return message


def attachments_column(message: Message) -> list[dict[str, Any]] | None:
    described = ("id", "name", "media_type", "size", "tokens")
    return [{name: getattr(each, name) for name in described} for each in message.attachments] or None


def attachments_from(column: list[dict[str, Any]] | None) -> list[Attachment]:
    return msgspec.convert(column, list[Attachment]) if column else []


def _result_metadata(result: ToolResult) -> dict[str, Any]:
    metadata = {"is_error": result.is_error, "performance": {"response_time_ms": result.duration_ms}}
    return metadata if result.was_run else metadata | {"was_run": False}


def stored_result(call_id: str, content: str, metadata: dict[str, Any], sources: list[Source]) -> ToolResult:
    """Reads a tool message's result from its columns."""
    is_error, was_run = metadata["is_error"], metadata.get("was_run", True)
    duration_ms = metadata["performance"]["response_time_ms"]
    digest = metadata.get("sent_digest", "")
    return ToolResult(
        content, is_error, sources, was_run, call_id=call_id, duration_ms=duration_ms, sent_digest=digest
    )


def _parts(row: Mapping[Any, Any]) -> list[Part]:
    if row["role"] == "tool":
        sources = msgspec.convert(row["sources"], list[Source])
        result = stored_result(row["tool_call_id"], row["content"], row["metadata"], sources)
        return [result, *attachments_from(row.get("attachments"))]
    parts: list[Part] = [Reasoning(row["reasoning"])] if row.get("reasoning") else []
    parts += msgspec.convert(row["parts"], list[TaggedPart]) if row.get("parts") else []
    parts += [Text(row["content"]), *attachments_from(row.get("attachments"))]
    return [*parts, *(ToolCall(**call) for call in row.get("tool_calls") or ())]
