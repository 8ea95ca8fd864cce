"""A stretch as a response object, and the ids of responses and of their items."""

import re
from typing import Any, NamedTuple
from uuid import UUID

from gateway.protocols.append_only import Chunk
from gateway.protocols.openai_api import clients_name, own_fields
from gateway.protocols.responses.tools import CUSTOM_INPUT, OWN_LABEL
from gateway.turns.stretches import Stretch
from shared.errors import NotFound
from shared.messages import Usage
from shared.messages.views import WaitingCall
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


def response_id(stretch: Stretch) -> str:
    return f"resp_{stretch.turn.id.hex}" + (f"_{stretch.number}" if stretch.number else "")


def parse_response_id(text: str) -> tuple[UUID, int]:
    """Gives the turn, and the number of its stretch."""
    if not (match := _RESPONSE_ID.fullmatch(text)):
        raise NotFound("response")
    return UUID(match[1]), int(match[2] or 0)


def response_object(stretch: Stretch) -> Chunk:
    """Gives a stretch as it is stored. Until it is over it has no output."""
    status, reason = _status(stretch), _INCOMPLETE_REASONS.get(stretch.finish_reason or "")
    failure = stretch.failure if status == "failed" else None
    return opening_object(stretch) | {
        "status": status,
        "completed_at": int(stretch.rounds[-1].created_at.timestamp())
        if status == "completed" and stretch.rounds
        else None,
        "output": _output(stretch, "completed" if status == "completed" else "incomplete"),
        "error": failure and {"code": failure.code, "message": failure.message},
        "incomplete_details": reason and {"reason": reason},
        "usage": usage_object(stretch.usage) if stretch.is_over else None,
    }


def opening_object(stretch: Stretch) -> Chunk:
    """Gives a stretch as it is when it begins."""
    spec = stretch.spec
    echo: Chunk = _echo(stretch).get("fields", {})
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
    fields = {"id": response_id(stretch), "model": spec.model, "tools": tools, "store": spec.store}
    unknown = dict.fromkeys(["completed_at", "error", "incomplete_details", "usage"])
    return _DEFAULTS | fields | echo | unknown | {"status": "in_progress", "output": []} | own_fields(stretch)


def _echo(stretch: Stretch) -> dict[str, Any]:
    """Gives what was kept of the stretch's request."""
    echoes = stretch.spec.echoes
    # A turn that was started or resumed by another protocol has fewer of these than it has stretches.
    return echoes[min(stretch.number, len(echoes) - 1)] if echoes else {}


def item_id(kind: str, stretch: Stretch, round_: int) -> str:
    return f"{kind}_{stretch.turn.id.hex}_{round_}"


def parse_item_id(text: str) -> ItemPlace | None:
    if not (match := _ITEM_ID.fullmatch(text)):
        return None
    return ItemPlace(match[1], UUID(match[2]), int(match[3]), int(match[4] or 0) if match[1] == "fc" else 0)


def text_part(text: str) -> Chunk:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def summary_part(text: str) -> Chunk:
    return {"type": "summary_text", "text": text}


def message_item(id_: str, parts: list[Chunk], status: str) -> Chunk:
    return {"id": id_, "type": "message", "role": "assistant", "status": status, "content": parts}


def reasoning_item(id_: str, parts: list[Chunk]) -> Chunk:
    return {"id": id_, "type": "reasoning", "summary": parts}


def call_item(stretch: Stretch, call: WaitingCall) -> Chunk:
    fields = {"name": clients_name(call.name), "arguments": to_json(call.arguments)}
    if call.needs == "result":
        rounds = [*stretch.before, *stretch.rounds]
        number = [each.id for each in rounds[-1].tool_calls or ()].index(call.id)
        id_ = f"{item_id('fc', stretch, len(rounds))}_{number}"
        form: Chunk = _echo(stretch).get("call_forms", {}).get(fields["name"], {})
        item = {"id": id_, "call_id": call.id, "status": "completed", **fields, **form}
        if form.get("type") != "custom":
            return item | {"type": "function_call"}
        arguments, text = item.pop("arguments"), call.arguments.get(CUSTOM_INPUT)
        return item | {"type": "custom_tool_call", "input": text if isinstance(text, str) else arguments}
    server, is_mcp, name = call.name.partition("__")
    named = {"server_label": server, "name": name} if is_mcp else {"server_label": OWN_LABEL}
    return {"id": call.id, "type": "mcp_approval_request", **fields, **named}


def _status(stretch: Stretch) -> str:
    if not stretch.is_over:
        return "in_progress" if stretch.turn.status == "running" else "queued"
    if stretch.failure:
        return "cancelled" if stretch.turn.status == "aborted" else "failed"
    return "incomplete" if stretch.finish_reason in _INCOMPLETE_REASONS else "completed"


def _output(stretch: Stretch, last_status: str) -> list[Chunk]:
    items = []
    for round_, (said, text) in enumerate(
        zip(stretch.rounds, stretch.texts, strict=True), len(stretch.before) + 1
    ):
        if said.reasoning:
            items.append(reasoning_item(item_id("rs", stretch, round_), [summary_part(said.reasoning)]))
        if text:
            status = "completed" if said.tool_calls else last_status
            items.append(message_item(item_id("msg", stretch, round_), [text_part(text)], status))
    return [*items, *(call_item(stretch, call) for call in stretch.calls)]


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
