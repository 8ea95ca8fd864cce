"""Keeps an MCP server connected, for a worker or for one turn, lists its tools, and calls them."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache
from ssl import SSLContext
from typing import Any, cast

import anyio
import httpx2
import structlog
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import SecretStr

from agent_worker.tools.mcp.convert import as_text, as_tool, is_read_only
from agent_worker.tools.mcp.http import BoundedClient
from agent_worker.tools.mcp.schema import with_object_types
from agent_worker.tools.mcp.stdio import stdio_transport
from agent_worker.tools.tool import Tool, ToolContext, ToolResult
from shared.background import wait_until_set
from shared.http import proxy_for
from shared.owners import name_of, org_of
from shared.service.logs import TASK_KEYS
from shared.settings import Settings
from shared.settings.base import MIB
from shared.settings.credentials import keys_among, reveal, reveal_headers, without_keys
from shared.text import clean, cut

log = structlog.get_logger()

_START_SECONDS = 10
_GOODBYE_SECONDS = 2
_LIST_EVERY_SECONDS = 10
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 10
_MAX_PAGES = 100
_MAX_INSTRUCTION_BYTES = 8192

# Takes a server's name, its tools and its instructions.
OfferTools = Callable[[str, list[Tool], str], None]


@asynccontextmanager
async def connected_servers(settings: Settings, offer: OfferTools) -> AsyncIterator[None]:
    """Keeps the servers that all turns share connected until the block ends."""
    servers = [
        McpServer(name, settings, offer)
        for name, each in settings.mcp_servers.items()
        if each.credentials == "shared"
    ]
    async with kept_connected(servers):
        # The wait lets the first turns have the tools of the servers that are up.
        await wait_for_tools(servers)
        yield


@asynccontextmanager
async def kept_connected(servers: list["McpServer"]) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(server.keep_connected()) for server in servers]
    try:
        yield
    finally:
        for server in servers:
            server.stop()
        await asyncio.gather(*tasks)


async def wait_for_tools(servers: list["McpServer"]) -> None:
    """Gives servers that are being connected a few seconds to list their tools, or to fail."""
    with anyio.move_on_after(_START_SECONDS):
        for server in servers:
            await server.first_try_over.wait()


class McpServer:
    """Passes each listing of its tools to `offer`. With a user's `token` it serves one turn."""

    def __init__(
        self, name: str, settings: Settings, offer: OfferTools, token: SecretStr | None = None
    ) -> None:
        self.name = name
        self.first_try_over = asyncio.Event()
        self._is_for_a_turn = token is not None
        self._settings = settings.mcp_servers[name]
        # A server with one thread lists its tools only once a slow call is over.
        self._listing_seconds = settings.tool_seconds + _START_SECONDS
        self._offer = offer
        owner = f"The MCP server {name}"
        self._headers = reveal_headers(self._settings.headers, owner)
        if token:
            self._headers["Authorization"] = f"Bearer {token.get_secret_value()}"
        self._env = {variable: reveal(value, owner) for variable, value in self._settings.env.items()}
        self._keys = keys_among(self._headers | self._env)
        self._client: Client | None = None
        self._last_cause = "it did not answer in time"
        self._is_stopping = False
        self._check_now = asyncio.Event()
        self._cancel_scope = anyio.CancelScope()

    @property
    def failure(self) -> str | None:
        """Tells why the server is not connected."""
        return None if self._client else self._last_cause

    async def keep_connected(self) -> None:
        TASK_KEYS.set(self._keys)
        with self._cancel_scope:
            await self._reconnect_forever()

    def stop(self) -> None:
        # A server's process is ended under an anyio shield, which cancelling the task would ignore.
        # One that is connected gets a moment first, in which to be told that its session is over.
        self._cancel_scope.deadline = anyio.current_time() + (_GOODBYE_SECONDS if self._client else 0)
        self._is_stopping = True
        self._check_now.set()

    async def _reconnect_forever(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                await self._stay_connected()
            except Exception as error:
                cause = self._cause(error)
                if self._client or cause != self._last_cause:
                    log.warning("mcp_server_down", server=self.name, cause=cause)
                if self._client:
                    pause = _FIRST_PAUSE_SECONDS
                self._last_cause = cause
            self._client = None
            self._offer(self.name, [], "")
            # A turn has begun without these tools by now, so it has no use for another try.
            gives_up = self._is_for_a_turn and not self.first_try_over.is_set()
            self.first_try_over.set()
            if gives_up or self._is_stopping:
                return
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _stay_connected(self) -> None:
        with anyio.fail_after(self._listing_seconds) as scope:
            async with self._connect() as client:
                instructions = without_keys(clean(client.instructions or ""), self._keys).strip()
                instructions = cut(instructions, _MAX_INSTRUCTION_BYTES)
                while not self._is_stopping:
                    # Listing is also the check that the server lives.
                    self._check_now.clear()
                    listed = map(self._masked, await _list_tools(client))
                    tools = [as_tool(self.name, each, self._call) for each in listed]
                    if self._client is None and not self._is_for_a_turn:
                        log.info("mcp_server_up", server=self.name, tools=len(tools))
                    self._client = client
                    self._offer(self.name, tools, instructions)
                    self.first_try_over.set()
                    scope.deadline = math.inf
                    if self._is_for_a_turn:
                        await self._check_now.wait()
                    else:
                        await wait_until_set(self._check_now, _LIST_EVERY_SECONDS)
                    scope.deadline = anyio.current_time() + self._listing_seconds

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[Client]:
        server = self._settings
        async with AsyncExitStack() as stack:
            if server.url:
                limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
                http = BoundedClient(
                    server.max_message_bytes,
                    headers=self._headers,
                    timeout=httpx2.Timeout(None, connect=_START_SECONDS),
                    transport=httpx2.AsyncHTTPTransport(
                        verify=_ssl_context(), proxy=proxy_for(server.url), limits=limits
                    ),
                )
                transport: Any = streamable_http_client(
                    server.url,
                    http_client=await stack.enter_async_context(http),
                    # Our client bounds each line. This bounds an event of many lines.
                    max_sse_event_size=server.max_message_bytes + MIB,
                    # One lost connection must not fail the other users' calls.
                    keep_open_on_network_error=True,
                )
            else:
                transport = stdio_transport(server, self._env)
            transport = with_object_types(transport)
            yield await stack.enter_async_context(Client(transport, cache=None, validate_tool_results=False))

    async def _call(self, tool: types.Tool, context: ToolContext, arguments: dict[str, Any]) -> ToolResult:
        if self._client is None:
            return ToolResult(
                f"The server {self.name} is down ({self._last_cause}). The call was not made.", is_error=True
            )
        meta = {
            "anabranch/user_id": name_of(context.user_id),
            "anabranch/chat_id": str(context.chat_id),
            "anabranch/turn_id": str(context.turn_id),
        }
        if org := org_of(context.user_id):
            meta["anabranch/org"] = org
        # Some servers read an argument of this name as the request's own.
        arguments = {name: value for name, value in arguments.items() if name != "_meta"}
        try:
            result = await self._client.call_tool(
                tool.name, arguments, meta=cast(types.RequestParamsMeta, meta)
            )
        except (ConnectionClosedError, SessionNotFoundError):
            self._check_now.set()
            caveat = "" if is_read_only(tool) else " The call may have taken effect all the same."
            return ToolResult(f"The connection to the server {self.name} was lost.{caveat}", is_error=True)
        except MCPError as error:
            self._check_now.set()
            return ToolResult(without_keys(error.message, self._keys), is_error=True)
        return ToolResult(without_keys(as_text(result), self._keys), is_error=result.is_error)

    def _masked(self, tool: types.Tool) -> types.Tool:
        """Takes a user's token out of a tool's description and schema, which the model gets."""
        if not self._is_for_a_turn:
            return tool
        return types.Tool.model_validate_json(without_keys(tool.model_dump_json(by_alias=True), self._keys))

    def _cause(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        said = f": {error}" if isinstance(error, MCPError | OSError) and str(error) else ""
        return without_keys(f"{type(error).__name__}{said}", self._keys)[:300]


@cache
def _ssl_context() -> SSLContext:
    # Loading the certificates would block the event loop, in each turn that connects.
    return httpx2.create_ssl_context()


async def _list_tools(client: Client) -> list[types.Tool]:
    tools, cursor = [], None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            break
    return tools
