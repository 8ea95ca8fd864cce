"""The servers that a turn reaches with tokens that name its user. No other turn sees their tools."""

import re
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING

from agent_worker.tools.tool import Tool
from agent_worker.tools.toolbox import Toolbox
from shared.plugins.api import Context
from shared.settings import Settings
from shared.turns.vault import Credentials

if TYPE_CHECKING:
    from agent_worker.tools.mcp.server import McpServer


class TurnServers:
    def __init__(self, settings: Settings, shared: Toolbox) -> None:
        # By server, what gives the bearer token for its next request.
        self.tokens: dict[str, Callable[[], str]] = {}
        self._settings, self._shared = settings, shared
        self._mcp_servers: dict[str, McpServer] = {}
        self._offers: dict[str, tuple[list[Tool], str]] = {}
        self._failures: dict[str, str] = {}
        self._connections = AsyncExitStack()

    async def connect(self, credentials: Credentials, user: Context, patterns: list[str]) -> None:
        """Adds the servers whose tools may match `patterns`, and for which there is a token or a secret."""
        self.tokens |= {name: token.get_secret_value for name, token in credentials.items()}
        self.tokens |= {name: partial(signer.token, user) for name, signer in self._shared.signers.items()}
        wanted = [name for name in self.tokens if _may_match(name, patterns)]
        for name in wanted:
            if server := self._shared.openapi_servers.get(name):
                self._offer(name, server.tools, "")
                if server.failure and not server.tools:
                    self._failures[name] = server.failure
        if new := [name for name in wanted if name in self._settings.mcp_servers.keys() - self._mcp_servers]:
            await self._connect_mcp(new)

    def toolbox(self) -> Toolbox:
        """Returns the shared tools together with this turn's own."""
        return self._shared.with_offers(self._offers) if self._offers else self._shared

    def failures(self) -> dict[str, str]:
        """Returns, by server, why its tools are missing."""
        return self._failures | {
            name: each.failure for name, each in self._mcp_servers.items() if each.failure
        }

    def failures_for_prompt(self, patterns: list[str]) -> str:
        return "".join(
            f"\n\nThe tools {name}__* are missing, since their server could not be used: {failure}"
            for name, failure in sorted(self.failures().items())
            if _may_match(name, patterns)
        )

    async def aclose(self) -> None:
        await self._connections.aclose()

    async def _connect_mcp(self, names: list[str]) -> None:
        # The SDK takes long to load, so a worker without MCP servers never does.
        from agent_worker.tools.mcp.server import McpServer, kept_connected, wait_for_tools

        new = [McpServer(name, self._settings, self._offer, self.tokens[name]) for name in names]
        self._mcp_servers |= {server.name: server for server in new}
        await self._connections.enter_async_context(kept_connected(new))
        await wait_for_tools(new)

    def _offer(self, server: str, tools: list[Tool], instructions: str) -> None:
        self._offers[server] = tools, instructions


def _may_match(server: str, patterns: list[str]) -> bool:
    """Returns whether a pattern could match a tool of this server, whatever tools that turns out to have."""
    start = f"{server}__"
    return any(
        fixed.startswith(start) or (wild and start.startswith(fixed))
        for fixed, *wild in (re.split(r"[*?[]", pattern, maxsplit=1) for pattern in patterns)
    )
