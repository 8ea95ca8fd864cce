"""Runs one tool call. Any failure becomes an error result that the model can read and recover from."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import structlog
from pydantic import ValidationError
from sqlalchemy.ext.asyncio import AsyncConnection

from agent_worker import spans
from agent_worker.tools.tool import Effect, Tool, ToolContext, ToolResult, Write
from agent_worker.tools.web_search import web_search
from shared import tracing
from shared.chats import Source, ToolCall
from shared.errors import ApiError, Conflict
from shared.plugins.api import Block
from shared.plugins.hooks import Screen
from shared.plugins.running import PluginError
from shared.text import clean, cut
from shared.turns.calls import unprefixed_name

log = structlog.get_logger()

T = TypeVar("T")

_MAX_SCREENINGS = 3
_MAX_SOURCES = 20
_MAX_TITLE_BYTES = 400
_MAX_SNIPPET_BYTES = 2000
_MAX_URL_BYTES = 2048


class NeedsScreening(Exception):
    """Raised by a `Write` whose result the hooks have not seen, since they may not run while it holds locks.

    The caller rolls the write back, awaits `screen`, and applies the write again.
    """

    def __init__(self, screen: Callable[[], Awaitable[None]]) -> None:
        self.screen = screen


async def call_tool(
    tool: Tool | None,
    context: ToolContext,
    call: ToolCall,
    broken: str | None = None,
    screen: Screen | None = None,
) -> ToolResult | Write:
    """Runs a tool call, or returns `broken` as its error if that is set. Raises only on cancellation.

    `screen` has the `tool_result` hooks, which see a result before it is cut to size.
    """
    max_bytes = context.backends.settings.max_tool_result_bytes
    if tool is None:
        outcome: ToolResult | Write = _error(f"There is no tool named {call.function!r}. Use one on offer.")
    else:
        outcome = _error(broken) if broken else await _run_in_span(tool, context, call)
    if isinstance(outcome, ToolResult):
        return await fit_for_model(outcome, screen, max_bytes)
    write = _screened_write(outcome, screen) if screen else outcome

    async def apply(conn: AsyncConnection) -> ToolResult:
        return _bounded(await write.apply(conn), max_bytes)

    return replace(write, apply=apply)


async def check_arguments(tool: Tool, context: ToolContext, call: ToolCall) -> ToolResult | None:
    """Returns the error of a call whose arguments the tool would refuse, without running the tool."""
    if tool.check is None:
        return None
    refusal = await _or_error(tool, context, tool.check(context, call.arguments))
    return refusal and replace(refusal, was_run=False)


async def fit_for_model(result: ToolResult, screen: Screen | None, max_bytes: int) -> ToolResult:
    """Runs the `tool_result` hooks on a result, and cuts it to size."""
    return _bounded(await _screened(result, screen) if screen else result, max_bytes)


async def _screened(result: ToolResult, screen: Screen) -> ToolResult:
    return await screen.result(replace(result, sources=result.sources[:_MAX_SOURCES]))


def _screened_write(write: Write, screen: Screen) -> Write:
    # Each result that the write has given, with what the hooks made of it.
    judged: list[tuple[ToolResult, ToolResult]] = []

    async def judge(result: ToolResult) -> None:
        judged.append((result, await _screened(result, screen)))

    async def apply(conn: AsyncConnection) -> ToolResult:
        result = await write.apply(conn)
        for given, screened in judged:
            if given == result:
                return screened
        if len(judged) == _MAX_SCREENINGS:
            raise Conflict("result_changed", "Nothing was done, since other changes kept coming between.")
        raise NeedsScreening(partial(judge, result))

    return replace(write, apply=apply)


async def _run_in_span(tool: Tool, context: ToolContext, call: ToolCall) -> ToolResult | Write:
    with tracing.span(f"execute_tool {tool.name}") as span:
        if span.is_recording():
            spans.describe_tool_call(span, call, tool.name)
        caveat = " It may have taken effect all the same." if tool.effect is Effect.OUTSIDE else ""
        outcome = await _or_error(tool, context, tool.run(context, call.arguments), caveat)
        if isinstance(outcome, ToolResult) and outcome.is_error:
            tracing.mark_failed(span, "tool_error")
        return outcome


async def _or_error(tool: Tool, context: ToolContext, work: Awaitable[T], caveat: str = "") -> T | ToolResult:
    """Awaits a tool's work within its time limit. `caveat` is added to an error that was not a refusal."""
    settings = context.backends.settings
    seconds = (
        settings.web_search_seconds
        if unprefixed_name(tool.name) == web_search.name
        else settings.tool_seconds
    )
    try:
        async with asyncio.timeout(seconds) as deadline:
            return await work
    except ApiError as refusal:
        return _error(refusal.message)
    except Block as block:
        return _error(str(block))
    except PluginError as error:
        return _error(f"{tool.name} failed ({error}).{caveat}")
    except Exception as error:
        if deadline.expired():
            return _error(f"{tool.name} did not finish within {seconds:g} s.{caveat}")
        # The pydantic model of a tool's arguments has its name. Any other model's error is a bug.
        if isinstance(error, ValidationError) and error.title == unprefixed_name(tool.name):
            problems = " ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors()[:10])
            return _error(f"Bad arguments for {tool.name}. {problems}")
        log.exception("tool_failed", tool=tool.name)
        # Only the type is told, since an exception's message may quote a key or a row.
        return _error(f"{tool.name} failed ({type(error).__name__}).{caveat}")


def _error(message: str) -> ToolResult:
    return ToolResult(message, is_error=True)


def _bounded(result: ToolResult, max_bytes: int) -> ToolResult:
    sources = [_bounded_source(source) for source in result.sources[:_MAX_SOURCES]]
    return replace(result, content=_clean_and_cut(result.content, max_bytes), sources=sources)


def _bounded_source(source: Source) -> Source:
    return replace(
        source,
        title=_clean_and_cut(source.title, _MAX_TITLE_BYTES, mark="…"),
        snippet=_clean_and_cut(source.snippet, _MAX_SNIPPET_BYTES, mark="…"),
        path=source.path and _clean_and_cut(source.path, _MAX_URL_BYTES, mark="…"),
        url=source.url and _clean_and_cut(source.url, _MAX_URL_BYTES, mark="…"),
    )


def _clean_and_cut(text: str, max_bytes: int, **mark: str) -> str:
    # It is sliced first, so that the work does not grow with what is left out.
    return cut(clean(text[: max_bytes + 1]), max_bytes, **mark)
