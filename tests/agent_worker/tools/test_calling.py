import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from agent_worker.tools.calling import call_tool
from agent_worker.tools.current_time import current_time
from agent_worker.tools.tool import ToolResult, Write
from shared.chats import Source, ToolCall
from shared.errors import NotFound
from shared.plugins.api import tool
from tests.agent_worker.tools.calls import call, context_for


def giving(outcome):
    @tool(read_only=True)
    async def sample(context, count: int = 1):
        if isinstance(outcome, Exception):
            raise outcome
        return await outcome.wait() if isinstance(outcome, asyncio.Event) else outcome

    return sample


def error(message):
    return ToolResult(message, is_error=True)


async def test_an_unknown_tool():
    result = await call_tool(None, context_for(), ToolCall("c1", "fly", {}), None)
    assert result == error("There is no tool named 'fly'. Use one on offer.")


async def test_a_broken_call_is_not_run():
    result = await call_tool(
        giving(ToolResult("ran")), context_for(), ToolCall("c1", "sample", {}), "Cut short."
    )
    assert result == error("Cut short.")


async def test_bad_arguments_are_named():
    result = await call(giving(ToolResult("ran")), count="many")
    assert result.is_error
    assert result.content.startswith("Bad arguments for sample. count: Input should be a valid integer")


@pytest.mark.parametrize(
    ("raised", "told"),
    [
        (RuntimeError("postgres://me:secret@db"), "sample failed (RuntimeError)."),
        (TimeoutError(), "sample failed (TimeoutError)."),
        (NotFound("note"), "There is no such note."),
    ],
)
async def test_only_a_refusal_is_quoted(raised, told):
    assert await call(giving(raised)) == error(told)


async def test_a_slow_tool_is_stopped():
    result = await call(giving(asyncio.Event()), context_for(tool_seconds=0.01))
    assert result == error("sample did not finish within 0.01 s.")


async def test_a_cancellation_gets_through():
    task = asyncio.create_task(call(giving(asyncio.Event())))
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_text_and_sources_are_cleaned_and_cut():
    text = "\x00\ud800" + "好" * 14_000_000
    sources = [Source(kind="web", title=text, snippet=text, url="https://example.com/\x00")] * 1000

    result = await call(giving(ToolResult(text, sources=sources)), context_for(max_tool_result_bytes=100))

    assert result.content == "\ufffd\ufffd" + "好" * 22 + "\n[cut: the rest is left out]"
    assert len(result.sources) == 20
    source = result.sources[0]
    assert len((source.title + source.snippet).encode()) <= 2400
    assert source.url == "https://example.com/\ufffd"


async def test_the_result_of_a_write_is_cut_too():
    async def apply(conn):
        return ToolResult("x" * 1000)

    @tool()
    async def write(context) -> Write:
        return Write(apply, after_commit=None)

    outcome = await call(write, context_for(max_tool_result_bytes=100))
    assert len((await outcome.apply(None)).content) == 100


@pytest.mark.parametrize(("arguments", "hours"), [({}, 0), ({"timezone": "Asia/Shanghai"}, 8)])
async def test_the_time_is_told_in_the_zone_asked_for(arguments, hours):
    told = datetime.fromisoformat((await call(current_time, **arguments)).content.split()[0])
    assert told.utcoffset() == timedelta(hours=hours)
    assert abs(told - datetime.now(UTC)) < timedelta(minutes=1)


@pytest.mark.parametrize("zone", ["Mars/Olympus", "Asia", "../zone"])
async def test_a_zone_that_does_not_exist(zone):
    result = await call(current_time, timezone=zone)
    assert result.is_error
    assert "is no time zone" in result.content
