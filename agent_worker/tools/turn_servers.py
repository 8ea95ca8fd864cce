"""The MCP servers that a turn reaches with its user's tokens. No other turn sees their tools."""

import re
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from agent_worker.tools.tool import Tool
from agent_worker.tools.toolbox import Toolbox
from shared.settings import Settings
from shared.turns.vault import Credentials

if TYPE_CHECKING:
    from agent_worker.tools.mcp.server import McpServer


class TurnServers:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._servers: dict[str, McpServer] = {}
        self._offers: dict[str, tuple[list[Tool], str]] = {}
        self._connections = AsyncExitStack()

    async def connect(self, credentials: Credentials, patterns: list[str]) -> None:
        """Connects to the servers whose tools may match `patterns`, skipping those already connected."""
        # The SDK takes long to load, so a worker without MCP servers never does.
        from agent_worker.tools.mcp.server import McpServer, kept_connected, wait_for_tools

        new = [
            McpServer(name, self._settings, self._offer, token)
            for name, token in credentials.items()
            if name not in self._servers and _may_match(name, patterns)
        ]
        self._servers |= {server.name: server for server in new}
        await self._connections.enter_async_context(kept_connected(new))
        await wait_for_tools(new)

    def added_to(self, shared: Toolbox) -> Toolbox:
        return shared.with_offers(self._offers) if self._offers else shared

    def failures(self, patterns: list[str]) -> str:
        """Returns text for the system prompt that explains why some MCP servers' tools are unavailable."""
        return "".join(
            f"\n\nThe tools {name}__* are missing, since their server could not be used: {server.failure}"
            for name, server in sorted(self._servers.items())
            if server.failure and _may_match(name, patterns)
        )

    async def close(self) -> None:
        await self._connections.aclose()

    def _offer(self, server: str, tools: list[Tool], instructions: str) -> None:
        self._offers[server] = tools, instructions


def _may_match(server: str, patterns: list[str]) -> bool:
    """Returns whether a pattern could match a tool of this server, whatever tools that turns out to have."""
    start = f"{server}__"
    return any(
        fixed.startswith(start) or (wild and start.startswith(fixed))
        for fixed, *wild in (re.split(r"[*?[]", pattern, maxsplit=1) for pattern in patterns)
    )
