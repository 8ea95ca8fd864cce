"""A segment as a response object, and the ids of responses and of their items."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from uuid import UUID

from gateway.protocols.openai.common import clients_name, own_fields
from gateway.protocols.openai.responses.tools import CUSTOM_INPUT, OWN_LABEL
from gateway.streaming.append_only import Chunk
from gateway.streaming.segments import Segment
from shared.chats import Source, Usage
from shared.chats.citations import Citation, citations_in
from shared.chats.views import WaitingCall
from shared.errors import NotFound
from shared.text import to_json

_RESPONSE_ID = re.compile(r"resp_([0-9a-f]{32})(?:_([1-9][0-9]{0,5}))?")
_ITEM_ID = re.compile(r"(msg|rs|fc)_([0-9a-f]{32})_([1-9][0-9]{0,5})(?:_([0-9]{1,6}))?")
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
# The specification requires each of these. A request's own value takes its place.
_DEFAULTS: Chunk = {
    "object": "response",
    "created_at": 0,
    "previous_response_id": None,
    "instructions": None,
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "truncation": "auto",
    "text": {"format": {"type": "text"}},
    "temperature": 1,
    "top_p": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "top_logprobs": 0,
    "reasoning": None,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "background": False,
    "service_tier": "default",
    "metadata": {},
    "safety_identifier": None,
    "prompt_cache_key": None,
}


class ItemPlace(NamedTuple):
    kind: str
    turn_id: UUID
    round: int
    # For a function call, which of its round's calls it is.
    call: int


def response_id(segment: Segment) -> str:
    return f"resp_{segment.turn.id.hex}" + (f"_{segment.number}" if segment.number else "")


def parse_response_id(text: str) -> tuple[UUID, int]:
    """Gives the turn, and the number of its segment."""
    if not (match := _RESPONSE_ID.fullmatch(text)):
        raise NotFound("response")
    return UUID(match[1]), int(match[2] or 0)


def response_object(segment: Segment) -> Chunk:
    """Gives a segment as it is stored. Until it is over it has no output."""
    status, reason = _status(segment), _INCOMPLETE_REASONS.get(segment.finish_reason or "")
    failure = segment.failure if status == "failed" else None
    return opening_object(segment) | {
        "status": status,
        "completed_at": int(segment.rounds[-1].created_at.timestamp())
        if status == "completed" and segment.rounds
        else None,
        "output": _output(segment, "completed" if status == "completed" else "incomplete"),
        "error": failure and {"code": failure.code, "message": failure.message},
        "incomplete_details": reason and {"reason": reason},
        "usage": usage_object(segment.usage) if segment.is_over else None,
    }


def opening_object(segment: Segment) -> Chunk:
    """Gives a segment as it is when it begins."""
    spec = segment.spec
    echo: Chunk = _echo(segment).get("fields", {})
    tools = [
        {
            "type": "function",
            "name": clients_name(t.name),
            "description": t.description,
            "parameters": t.parameters,
            "strict": False,
        }
        for t in spec.tools
    ]
    fields = {"id": response_id(segment), "model": spec.model, "tools": tools, "store": spec.store}
    unknown = dict.fromkeys(["completed_at", "error", "incomplete_details", "usage"])
    return _DEFAULTS | fields | echo | unknown | {"status": "in_progress", "output": []} | own_fields(segment)


def _echo(segment: Segment) -> dict[str, Any]:
    """Gives what was kept of the segment's request."""
    echoes = segment.spec.protocol.echoes
    # A turn that was started or resumed by another protocol has fewer of these than it has segments.
    return echoes[min(segment.number, len(echoes) - 1)] if echoes else {}


def item_id(kind: str, segment: Segment, round_: int) -> str:
    return f"{kind}_{segment.turn.id.hex}_{round_}"


def parse_item_id(text: str) -> ItemPlace | None:
    if not (match := _ITEM_ID.fullmatch(text)):
        return None
    return ItemPlace(match[1], UUID(match[2]), int(match[3]), int(match[4] or 0) if match[1] == "fc" else 0)


def text_part(text: str, seen: Sequence[Source] = ()) -> Chunk:
    """Builds a message's text, with an annotation for each citation of a source in `seen`."""
    annotations = [_annotation(citation) for citation in citations_in(text, seen)]
    return {"type": "output_text", "text": text, "annotations": annotations, "logprobs": []}


def _annotation(citation: Citation) -> Chunk:
    source = citation.source
    # OpenAI's file citations have only an `index`, and neither kind has a page.
    place = {"start_index": citation.start, "end_index": citation.end, "page": source.page}
    if source.url:
        return {"type": "url_citation", "url": source.url, "title": source.title, **place}
    name = source.path or source.title
    return {"type": "file_citation", "file_id": name, "filename": name, "index": citation.start, **place}


def summary_part(text: str) -> Chunk:
    return {"type": "summary_text", "text": text}


def message_item(id_: str, parts: list[Chunk], status: str) -> Chunk:
    return {"id": id_, "type": "message", "role": "assistant", "status": status, "content": parts}


def reasoning_item(id_: str, parts: list[Chunk]) -> Chunk:
    return {"id": id_, "type": "reasoning", "summary": parts}


def call_item(segment: Segment, call: WaitingCall) -> Chunk:
    fields = {"name": clients_name(call.name), "arguments": to_json(call.arguments)}
    if call.needs == "result":
        rounds = [*segment.before, *segment.rounds]
        number = [each.id for each in rounds[-1].tool_calls or ()].index(call.id)
        id_ = f"{item_id('fc', segment, len(rounds))}_{number}"
        form: Chunk = _echo(segment).get("call_forms", {}).get(fields["name"], {})
        item = {"id": id_, "call_id": call.id, "status": "completed", **fields, **form}
        if form.get("type") != "custom":
            return item | {"type": "function_call"}
        arguments, text = item.pop("arguments"), call.arguments.get(CUSTOM_INPUT)
        return item | {"type": "custom_tool_call", "input": text if isinstance(text, str) else arguments}
    server, is_mcp, name = call.name.partition("__")
    named = {"server_label": server, "name": name} if is_mcp else {"server_label": OWN_LABEL}
    return {"id": call.id, "type": "mcp_approval_request", **fields, **named}


def _status(segment: Segment) -> str:
    if not segment.is_over:
        return "in_progress" if segment.turn.status == "running" else "queued"
    if segment.failure:
        return "cancelled" if segment.turn.status == "aborted" else "failed"
    return "incomplete" if segment.finish_reason in _INCOMPLETE_REASONS else "completed"


def _output(segment: Segment, last_status: str) -> list[Chunk]:
    items, seen = [], segment.earlier_sources
    for round_, (said, text) in enumerate(
        zip(segment.rounds, segment.texts, strict=True), len(segment.before) + 1
    ):
        if said.reasoning:
            items.append(reasoning_item(item_id("rs", segment, round_), [summary_part(said.reasoning)]))
        if text:
            status = "completed" if said.tool_calls else last_status
            items.append(message_item(item_id("msg", segment, round_), [text_part(text, seen)], status))
        seen += said.found
    return [*items, *(call_item(segment, call) for call in segment.calls)]


def usage_object(usage: Usage) -> dict[str, Any]:
    return {
        "input_tokens": usage.prompt_tokens,
        "output_tokens": usage.completion_tokens,
        "total_tokens": usage.total_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
