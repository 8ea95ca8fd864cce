"""Keeps the tools that are on offer: the built-in ones, and those of the MCP servers that are up."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from fnmatch import fnmatchcase
from itertools import zip_longest

import structlog

from agent_worker.tools import notes
from agent_worker.tools.current_time import current_time
from agent_worker.tools.tool import Tool
from agent_worker.tools.web_search import web_search
from shared.errors import StartupError
from shared.settings import Settings

log = structlog.get_logger()

BUILT_IN = [*notes.TOOLS, web_search, current_time]
_NO_TOOLS = "none"
# OpenAI refuses a request that has more.
_MAX_TOOLS = 128


class Toolbox:
    def __init__(self, settings: Settings) -> None:
        self._allowed = settings.tools
        self._by_server: dict[str, list[Tool]] = {}
        self._instructions: dict[str, str] = {}
        self._left_out: list[str] = []
        self.offer("", [tool for tool in BUILT_IN if tool is not web_search or settings.tavily_api_key], "")

    def tools(self) -> dict[str, Tool]:
        """Gives the tools that are on offer now. Later changes leave that dict as it is."""
        return self._tools

    def instructions(self) -> str:
        """Gives what the servers whose tools are on offer say about using them, for the system prompt."""
        return "\n\n".join(
            f"The server of the tools {server}__* says how to use them:\n{text}"
            for server, text in sorted(self._instructions.items())
            if text and self._by_server[server]
        )

    def offer(self, server: str, tools: list[Tool], instructions: str) -> None:
        """Replaces all that a server offers. The built-in tools are those of the server with no name."""
        self._instructions[server] = instructions
        self._by_server[server] = [
            tool for tool in tools if any(fnmatchcase(tool.name, pattern) for pattern in self._allowed)
        ]
        # The order is fixed, since a provider caches a prompt by its bytes.
        lists = [each for _, each in sorted(self._by_server.items())]
        # The servers take turns, so that one with many tools does not crowd out the others.
        ranked = [tool.name for row in zip_longest(*lists) for tool in row if tool]
        if (left_out := ranked[_MAX_TOOLS:]) and left_out != self._left_out:
            advice = f"A model takes {_MAX_TOOLS} tools. Choose among them with ANABRANCH_TOOLS."
            log.warning("too_many_tools", left_out=len(left_out), such_as=left_out[:10], advice=advice)
        self._left_out, kept = left_out, set(ranked[:_MAX_TOOLS])
        self._tools = {tool.name: tool for each in lists for tool in each if tool.name in kept}


@asynccontextmanager
async def open_toolbox(settings: Settings) -> AsyncIterator[Toolbox]:
    _check_allow_list(settings)
    toolbox = Toolbox(settings)
    async with AsyncExitStack() as stack:
        if settings.mcp_servers:
            from agent_worker.tools.mcp.server import connected_servers

            await stack.enter_async_context(connected_servers(settings, toolbox.offer))
        yield toolbox


def _check_allow_list(settings: Settings) -> None:
    names = [tool.name for tool in BUILT_IN]
    for pattern in settings.tools:
        server, is_mcp, _ = pattern.partition("__")
        known = settings.mcp_servers if is_mcp else names
        could_be_mcp = settings.mcp_servers and "*" in server
        if pattern != _NO_TOOLS and not could_be_mcp and not any(fnmatchcase(name, server) for name in known):
            raise StartupError(
                f"ANABRANCH_TOOLS (`tools` in the settings file): {pattern} matches no tool. "
                f"Built in are {', '.join(names)}. An MCP server's are named SERVER__TOOL."
            )
