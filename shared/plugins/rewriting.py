"""Copies messages and their parts with a function applied to each text in them, as hooks need."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar, cast

from shared.chats import Context, Part, Reasoning, Source, Text, ToolCall, ToolResult

Rewrite = Callable[[str], str]
P = TypeVar("P", bound=Part)


def rewritten_part(part: P, rewrite: Rewrite) -> P:
    """An attachment stays as it is, since it was screened when it was stored."""
    match part:
        case Text() | Reasoning() | Context():
            return cast(P, type(part)(rewrite(part.text)))
        case ToolCall():
            return cast(P, ToolCall(part.id, part.function, _rewritten_json(part.arguments, rewrite)))
        case ToolResult():
            return cast(P, rewritten_result(part, rewrite))
    return part


def rewritten_result(result: ToolResult, rewrite: Rewrite) -> ToolResult:
    content, sources = rewrite(result.content), [rewritten_source(each, rewrite) for each in result.sources]
    if content != result.content:
        # A page with a span counts as read, and the model may then overwrite a note that it has read whole.
        sources = [replace(each, span=None) for each in sources]
    return replace(result, content=content, sources=sources)


def rewritten_source(source: Source, rewrite: Rewrite) -> Source:
    url = source.url and rewrite(source.url)
    return replace(source, title=rewrite(source.title), snippet=rewrite(source.snippet), url=url)


def _rewritten_json(value: Any, rewrite: Rewrite) -> Any:
    match value:
        case str():
            return rewrite(value)
        case list():
            return [_rewritten_json(item, rewrite) for item in value]
        case dict():
            return {key: _rewritten_json(item, rewrite) for key, item in value.items()}
    return value
