"""Converts an MCP server's tools into ours, and its results into text for a model."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from mcp import types

from agent_worker.tools.schema import for_providers, name_for_providers
from agent_worker.tools.tool import Effect, Tool, ToolContext, ToolResult
from shared.text import clean, clean_json

CallTool = Callable[[types.Tool, ToolContext, dict[str, Any]], Awaitable[ToolResult]]


def as_tool(server: str, listed: types.Tool, call: CallTool) -> Tool:
    parameters, original_names = for_providers(clean_json(listed.input_schema))

    async def run(context: ToolContext, arguments: dict[str, Any]) -> ToolResult:
        restored = {original_names.get(name, name): value for name, value in arguments.items()}
        return await call(listed, context, restored)

    return Tool(
        name=name_for_providers(server, listed.name),
        description=clean(listed.description or listed.title or ""),
        parameters=parameters,
        effect=Effect.NONE if is_read_only(listed) else Effect.OUTSIDE,
        run=run,
        # `destructiveHint: false` spares nothing: sending a mail destroys nothing, yet cannot be undone.
        asks_first=not is_read_only(listed),
    )


def is_read_only(listed: types.Tool) -> bool:
    return bool(listed.annotations and listed.annotations.read_only_hint)


def as_text(result: types.CallToolResult) -> str:
    texts = [_block_as_text(block) for block in result.content]
    if result.structured_content is not None and not _is_repeated(result.structured_content, texts):
        texts.append(msgspec.json.encode(result.structured_content).decode())
    return "\n".join(texts)


def _is_repeated(structured: Any, texts: list[str]) -> bool:
    """Returns whether the texts hold a copy of the structured content, as the protocol recommends."""
    values = [_parsed(text) for text in texts]
    if structured in values:
        return True
    # Python's SDKs wrap any other value than an object in `result`, and make a text of each item of a list.
    match structured:
        case {"result": value, **others} if texts and not others:
            return value in (*texts, *values) or (
                isinstance(value, list)
                and len(value) == len(texts)
                and all(item in copies for item, *copies in zip(value, texts, values, strict=True))
            )
    return False


def _parsed(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text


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
