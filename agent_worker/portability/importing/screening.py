"""Runs the plugins' hooks on an imported chat, as on a history that a client sends."""

from functools import partial

import msgspec

from agent_worker.portability.layout import MAX_TITLE, ChatRecord, MemoryRecord, MessageRecord
from shared.chats import ToolResult
from shared.plugins.hooks import Blocked, Screen
from shared.plugins.rewriting import Rewrite, rewritten_part, rewritten_source

_BLOCKED_NAME = "(blocked)"


async def screen_chat(screen: Screen, chat: ChatRecord) -> None:
    """Rewrites the chat's title and messages. Raises `Blocked`, and leaves no title if it was the cause."""
    if screen.has("input"):
        title, chat.title = chat.title, None
        chat.title = title and (await screen.text("input", title))[:MAX_TITLE]
        chat.messages = await screen.rewrite("input", partial(_rewritten, chat.messages))
    if screen.has("tool_result"):
        for message in chat.messages:
            if message.role == "tool":
                result = await screen.result(ToolResult(message.content, sources=message.sources))
                message.content, message.sources = result.content, result.sources
            elif message.sources:
                # An answer repeats the sources of its tools' results.
                message.sources = (await screen.result(ToolResult("", sources=message.sources))).sources


async def screened_name(screen: Screen, name: str) -> str:
    """Screens the name under which the job reports something that it has skipped, which may be a title."""
    try:
        return await screen.text("input", name)
    except Blocked:
        return _BLOCKED_NAME


def _rewritten(messages: list[MessageRecord], rewrite: Rewrite) -> list[MessageRecord]:
    return [
        msgspec.structs.replace(
            message,
            content=rewrite(message.content),
            reasoning=message.reasoning and rewrite(message.reasoning),
            parts=message.parts and [rewritten_part(each, rewrite) for each in message.parts],
            tool_calls=message.tool_calls and [rewritten_part(each, rewrite) for each in message.tool_calls],
            memories=[MemoryRecord(rewrite(each.text), each.created_at) for each in message.memories],
            sources=[rewritten_source(each, rewrite) for each in message.sources],
        )
        for message in messages
    ]
