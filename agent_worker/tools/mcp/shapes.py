"""MCP's tools and results, in the shapes that a model takes."""

import hashlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec
from mcp import types

from agent_worker.tools.tool import NOT_IN_A_NAME, Effect, Tool, ToolContext, ToolResult
from shared.text import clean, clean_json

_MAX_NAME = 64

Caller = Callable[[types.Tool, ToolContext, dict[str, Any]], Awaitable[ToolResult]]


def as_tool(server: str, listed: types.Tool, call: Caller) -> Tool:
    return Tool(
        name=_name(server, listed.name),
        description=clean(listed.description or listed.title or ""),
        # OpenAI refuses an object's schema without `properties`.
        parameters={"type": "object", "properties": {}} | clean_json(listed.input_schema),
        effect=Effect.NONE if is_read_only(listed) else Effect.OUTSIDE,
        run=partial(call, listed),
    )


def is_read_only(listed: types.Tool) -> bool:
    return bool(listed.annotations and listed.annotations.read_only_hint)


def _name(server: str, tool: str) -> str:
    name = f"{server}__{tool}"
    if len(name) <= _MAX_NAME and not NOT_IN_A_NAME.search(name):
        return name
    # The digest keeps apart the names that mending would make alike.
    digest = hashlib.sha256(tool.encode()).hexdigest()[:6]
    return f"{NOT_IN_A_NAME.sub('_', name)[: _MAX_NAME - 7]}_{digest}"


def as_text(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return msgspec.json.encode(result.structured_content).decode()
    return "\n".join(map(_block_as_text, result.content))


def _block_as_text(block: types.ContentBlock) -> str:
    match block:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return text
        case types.ResourceLink():
            return f"[{block.name}]({block.uri})"
    return f"[{block.type} left out: only text can be shown]"
