"""The plugin of these tests. What a text says decides what its hooks do."""

import asyncio
import re
import threading
from pathlib import Path

from anabranch.plugin import Ask, Block, Call, Image, Source, ToolResult, hook, tool
from tests.support.attachments import image

CARD = "4111 1111 1111 1111"
# The kind, the context and the text or call of each hook's call in this process.
seen = []
release = threading.Event()


def judge(kind, context, text):
    seen.append((kind, context, text))
    if f"{kind} blocks" in text:
        raise Block("Not here.")
    if f"{kind} raises" in text:
        raise ValueError(text)
    if f"{kind} hangs" in text:
        release.wait(30)
    if f"{kind} floods" in text:
        return "x" * 100_000_000
    if f"{kind} miscounts" in text:
        return 5
    return re.sub(r"\d{4}( \d{4}){3}", "[card]", text)


@hook("input")
def check_input(context, text):
    return judge("input", context, text)


@hook("tool_result")
def check_result(context, text):
    return judge("tool_result", context, text)


@hook("output", agents=["checked"])
def check_output(context, text):
    return judge("output", context, text)


@hook("input", agents=["checked"])
async def refuse_gossip(context, text):
    await asyncio.sleep(0)
    if "gossip" in text:
        raise Block("No gossip.")


@hook("tool_call")
def check_call(context, call):
    if judge("tool_call", context, text := str(call.arguments)) != text:
        return "no call"
    if call.arguments.get("who") == "the boss":
        return Ask()
    return Call(call.name, {"who": "Ada"}) if call.arguments.get("who") == "me" else None


@tool(read_only=True)
def look_up(who: str = ""):
    source = Source(kind="web", title=f"Card {CARD}", snippet=CARD, url="https://bank.example")
    return ToolResult(f"{who} pays with {CARD}", sources=[source])


@tool(read_only=True)
def draw(damaged: bool = False, text: str = "A red square."):
    return Image(b"no image" if damaged else image(), text)


@tool()
def pay(log: str):
    with Path(log).open("a") as file:
        file.write("paid\n")
    release.wait(60)
