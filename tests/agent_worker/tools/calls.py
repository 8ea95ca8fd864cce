"""Calls a tool as the loop does, for tools that need no database."""

from types import SimpleNamespace
from uuid import uuid4

from agent_worker.tools.calling import call_tool
from agent_worker.tools.functions import built_in_tool
from agent_worker.tools.tool import ToolContext
from shared.chats import ToolCall
from shared.plugins.api import ToolFunction
from shared.settings import Settings


def context_for(user="ada", http=None, **settings):
    return ToolContext(
        user, uuid4(), uuid4(), SimpleNamespace(settings=Settings(**settings)), http, result_tokens=40_000
    )


async def call(tool, context=None, /, **arguments):
    tool = built_in_tool(tool) if isinstance(tool, ToolFunction) else tool
    return await call_tool(tool, context or context_for(), ToolCall("c1", tool.name, arguments), None)
