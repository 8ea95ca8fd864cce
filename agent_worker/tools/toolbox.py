"""Keeps the tools that are on offer: built-in ones, plugins', and those of the servers that are up.

To add a built-in tool, write it in this package with the `@tool` decorator that plugins use, and a
`ToolContext` as its context. Add it to `_FUNCTIONS` here, and its name to `BUILT_IN_NAMES` in
`shared/tool_patterns.py`. It raises an `ApiError` to give the model a message.
"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import structlog

from agent_worker.tools import memories, notes, read_attachment
from agent_worker.tools.current_time import current_time
from agent_worker.tools.functions import built_in_tool, plugin_tool
from agent_worker.tools.signing import Signer
from agent_worker.tools.tool import Tool
from agent_worker.tools.web_search import web_search
from shared.errors import StartupError
from shared.plugins.api import ToolFunction
from shared.plugins.loading import defined_by
from shared.settings import Settings, variable_for
from shared.settings.named_agents import DEFAULT_AGENT
from shared.tool_patterns import PATTERN_KEYS, SEARCH_TOOL, is_offered, unmatched
from shared.turns.handoffs import HANDOFF_PREFIX

if TYPE_CHECKING:
    from agent_worker.tools.mcp.server import McpServer
    from agent_worker.tools.openapi.server import OpenApiServer

log = structlog.get_logger()

_FUNCTIONS: list[ToolFunction[..., Any]] = [*notes.TOOLS, web_search, current_time, *memories.TOOLS]
BUILT_IN = [built_in_tool(each) for each in _FUNCTIONS]


class Toolbox:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._by_server: dict[str, list[Tool]] = {}
        self._instructions: dict[str, str] = {}
        # The names in each server's last listing. They are kept while it is down.
        self._listed: dict[str, list[str]] = {}
        self._logged_patterns: set[str] = set()
        # The MCP servers that all turns share, and every OpenAPI server.
        self.mcp_servers: list[McpServer] = []
        self.openapi_servers: dict[str, OpenApiServer] = {}
        self.signers: dict[str, Signer] = {}

    def tools(self, patterns: list[str] | None = None) -> dict[str, Tool]:
        """Returns the tools on offer that match an agent's patterns, by default the `tools` setting."""
        return {tool.name: tool for tools in self._matching(patterns).values() for tool in tools}

    def instructions(self, patterns: list[str] | None = None) -> str:
        """Returns the usage instructions of the MCP servers with matching tools, for the system prompt."""
        return "\n\n".join(
            f"The server of the tools {server}__* says how to use them:\n{self._instructions[server]}"
            for server, tools in self._matching(patterns).items()
            if tools and self._instructions[server]
        )

    def offer(self, server: str, tools: list[Tool], instructions: str) -> None:
        """Replaces a server's tools and instructions. Python functions have the empty server name."""
        self._by_server[server], self._instructions[server] = tools, instructions
        if tools:
            self._listed[server] = [tool.name for tool in tools]

    def ask_before(self, patterns: list[str]) -> list[str]:
        """Returns these patterns, and widens one that matches none of its servers' tools to all of them.

        A server's tools are known only once it has connected, so a misspelling cannot stop the start.
        Any of them may be the one that was meant, so none may run unasked.
        """
        widened = []
        for pattern in patterns:
            server_pattern, has_server, _ = pattern.partition("__")
            servers = [
                each for each in self._listed if each and has_server and fnmatchcase(each, server_pattern)
            ]
            names = [name for server in servers for name in self._listed[server]]
            if names and not any(fnmatchcase(name, pattern) for name in names):
                widened += [f"{server}__*" for server in servers]
                if pattern not in self._logged_patterns:
                    self._logged_patterns.add(pattern)
                    advice = "Until it is corrected, every tool of these servers waits for approval."
                    similar = get_close_matches(pattern, names)
                    log.error(
                        "ask_before_matches_no_tool",
                        pattern=pattern,
                        servers=servers,
                        similar=similar,
                        advice=advice,
                    )
        return [*patterns, *widened]

    def with_offers(self, offers: dict[str, tuple[list[Tool], str]]) -> "Toolbox":
        """Returns a copy of this toolbox with the given servers' tools and instructions added."""
        wider = Toolbox(self._settings)
        wider._listed, wider._logged_patterns = dict(self._listed), self._logged_patterns
        own = {server: (tools, self._instructions[server]) for server, tools in self._by_server.items()}
        for server, (tools, instructions) in (own | offers).items():
            wider.offer(server, tools, instructions)
        return wider

    def _matching(self, patterns: list[str] | None) -> dict[str, list[Tool]]:
        wanted = self._settings.tools if patterns is None else patterns
        # The order is fixed, since a provider caches a prompt by its bytes.
        return {
            server: [tool for tool in tools if is_offered(tool.name, wanted)]
            for server, tools in sorted(self._by_server.items())
        }


@asynccontextmanager
async def open_toolbox(settings: Settings) -> AsyncIterator[Toolbox]:
    plugins = _plugin_tools(settings)
    _check_patterns(settings)
    toolbox = Toolbox(settings)
    toolbox.signers = {
        name: Signer(name, each) for name, each in settings.tool_servers().items() if each.secret is not None
    }
    built_in = [tool for tool in BUILT_IN if tool.name != web_search.name or settings.tavily_api_key]
    toolbox.offer("", [*built_in, *plugins], "")
    async with AsyncExitStack() as stack:
        if settings.mcp_servers:
            from agent_worker.tools.mcp.server import connected_servers

            toolbox.mcp_servers = await stack.enter_async_context(connected_servers(settings, toolbox.offer))
        if settings.openapi:
            # Its libraries take long to load, so a worker without such servers never does.
            from agent_worker.tools.openapi.server import loaded_servers

            toolbox.openapi_servers = await stack.enter_async_context(loaded_servers(settings, toolbox.offer))
        # This logs a misspelling now, and not only at the first turn.
        for patterns in (settings.ask_before, *(each.ask_before for each in settings.agents.values())):
            toolbox.ask_before(patterns or [])
        yield toolbox


def _plugin_tools(settings: Settings) -> list[Tool]:
    tools = [plugin_tool(each, settings) for each in defined_by(settings.plugins, ToolFunction)]
    taken = {read_attachment.TOOL_NAME, SEARCH_TOOL, *(tool.name for tool in BUILT_IN)}
    for tool in tools:
        if tool.name in taken or tool.name.startswith(HANDOFF_PREFIX):
            raise StartupError(
                f"A plugin's tool is named {tool.name}, which is taken. Give it another with @tool(name=...)."
            )
        taken.add(tool.name)
    return tools


def _check_patterns(settings: Settings) -> None:
    """Fails startup if a tool pattern can match nothing."""
    for key in PATTERN_KEYS:
        lists = {f"{variable_for(key)} (`{key}` in the settings file)": getattr(settings, key)}
        lists |= {
            f"`agents.{name}.{key}` in the settings file": getattr(agent, key) or []
            for name, agent in settings.agents.items()
        }
        for place, patterns in lists.items():
            if problem := unmatched(key, patterns, (DEFAULT_AGENT, *settings.agents), settings):
                raise StartupError(f"{place}: {problem}")
