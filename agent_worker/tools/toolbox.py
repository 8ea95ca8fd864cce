"""The tools on offer: those built in, and those of the MCP servers that are up."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from fnmatch import fnmatchcase

from agent_worker.tools import notes
from agent_worker.tools.current_time import current_time
from agent_worker.tools.tool import Tool
from agent_worker.tools.web_search import web_search
from shared.errors import StartupError
from shared.settings import Settings

BUILT_IN = [*notes.TOOLS, web_search, current_time]
_NO_TOOLS = "none"


class Toolbox:
    def __init__(self, settings: Settings) -> None:
        self._allowed = settings.tools
        self._by_server: dict[str, list[Tool]] = {}
        self.offer("", [tool for tool in BUILT_IN if tool is not web_search or settings.tavily_api_key])

    def tools(self) -> dict[str, Tool]:
        """What is on offer now. Later changes leave the dict that was given as it is."""
        return self._tools

    def offer(self, server: str, tools: list[Tool]) -> None:
        """Replace all that a server offers."""
        self._by_server[server] = tools
        # In a fixed order, since a provider caches a prompt by its bytes.
        self._tools = {
            tool.name: tool
            for _, offered in sorted(self._by_server.items())
            for tool in offered
            if any(fnmatchcase(tool.name, pattern) for pattern in self._allowed)
        }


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
