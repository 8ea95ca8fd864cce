"""The plugin of the `neighbours` benchmark. Its hooks and tools misbehave when a text or call says so."""

import asyncio
import time

from anabranch.plugin import Context, hook, tool

# Longer than a run, so that the threads stay stuck.
_STUCK_SECONDS = 90
_HUGE = "x" * 100_000_000


@hook("input")
def check(context: Context, text: str) -> str | None:
    return misbehave(text.removeprefix("hook ")) if text.startswith("hook ") else None


@hook("input")
async def check_async(context: Context, text: str) -> None:
    if text == "hook hangs":
        await hang()


@tool(read_only=True)
def misbehave(how: str) -> str | None:
    if how == "raises":
        raise RuntimeError
    if how == "blocks":
        time.sleep(_STUCK_SECONDS)
    if how == "builds":
        return "y" * len(_HUGE)
    return _HUGE if how == "floods" else None


@tool(read_only=True)
async def hang() -> None:
    await asyncio.sleep(_STUCK_SECONDS)
