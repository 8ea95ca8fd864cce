"""One session with an MCP server: its transport, its handshake, and the calls that run in it."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import cache
from ssl import SSLContext
from typing import Any, cast

import anyio
import httpx2
from anyio.abc import TaskStatus
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from agent_worker.tools.mcp.http import BoundedClient
from agent_worker.tools.mcp.schema import with_object_types
from agent_worker.tools.mcp.stdio import stdio_transport
from shared.http import proxy_for
from shared.settings.base import MIB
from shared.settings.mcp_servers import McpServerSettings

_CONNECT_SECONDS = 10
_MAX_PAGES = 100


class Session:
    """An MCP session. It runs in its own task, so its calls can finish while the next session starts.

    `seconds` is the deadline of the handshake, of a listing, and of the calls that remain at `close`.
    """

    def __init__(self, seconds: float, on_failure: Callable[[], None]) -> None:
        self.instructions = ""
        self.has_expired = False
        self.closed = asyncio.Event()
        self._seconds = seconds
        self._on_failure = on_failure
        self._failure: Exception | None = None
        self._running_calls = 0
        self._is_closing = False
        self._unused = asyncio.Event()

    async def run(self, connecting: AbstractAsyncContextManager[Client], *, task_status: TaskStatus) -> None:
        """Connects, and holds the connection until `close`. Only a failure to connect is raised here."""
        is_connected = False
        try:
            with anyio.fail_after(self._seconds) as self._scope:
                async with connecting as self._client:
                    self.instructions = self._client.instructions or ""
                    self._scope.deadline, is_connected = math.inf, True
                    task_status.started()
                    await self._unused.wait()
        except Exception as error:
            if not is_connected:
                raise
            self._failure = error
            self._on_failure()
        finally:
            self.closed.set()

    def close(self) -> None:
        """Ends the session as soon as its running calls have ended."""
        self._is_closing = True
        self._scope.deadline = anyio.current_time() + self._seconds
        if not self._running_calls:
            self._unused.set()

    async def list_tools(self) -> list[types.Tool]:
        if self._failure:
            raise self._failure
        tools, cursor = [], None
        with anyio.fail_after(self._seconds):
            for _ in range(_MAX_PAGES):
                page = await self._client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    break
        return tools

    async def call_tool(
        self, name: str, arguments: dict[str, Any], meta: dict[str, str]
    ) -> types.CallToolResult:
        self._running_calls += 1
        try:
            return await self._client.call_tool(name, arguments, meta=cast(types.RequestParamsMeta, meta))
        finally:
            self._running_calls -= 1
            if self._is_closing and not self._running_calls:
                self._unused.set()


@asynccontextmanager
async def connect_over_http(
    url: str,
    headers: dict[str, str],
    max_bytes: int,
    authorise: Callable[[httpx2.Request], httpx2.Request] | None,
) -> AsyncIterator[Client]:
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
    async with BoundedClient(
        max_bytes,
        headers=headers,
        auth=authorise,
        timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
        transport=httpx2.AsyncHTTPTransport(verify=_ssl_context(), proxy=proxy_for(url), limits=limits),
    ) as http:
        transport = streamable_http_client(
            url,
            http_client=http,
            # Our client bounds each line. This bounds an event of many lines.
            max_sse_event_size=max_bytes + MIB,
            # One lost connection must not fail the other users' calls.
            keep_open_on_network_error=True,
        )
        async with _client(transport) as client:
            yield client


@asynccontextmanager
async def connect_over_stdio(server: McpServerSettings, env: dict[str, str]) -> AsyncIterator[Client]:
    async with AsyncExitStack() as stack:
        try:
            client = await stack.enter_async_context(_client(stdio_transport(server, env)))
        except* ConnectionClosedError:
            # The SDK opens with `server/discover`, and some older servers exit on anything but `initialize`.
            client = await stack.enter_async_context(_client(stdio_transport(server, env), mode="legacy"))
        yield client


def _client(transport: AbstractAsyncContextManager[Any], mode: str = "auto") -> Client:
    return Client(with_object_types(transport), mode=mode, cache=None, validate_tool_results=False)


@cache
def _ssl_context() -> SSLContext:
    # Loading the certificates would block the event loop, in each turn that connects.
    return httpx2.create_ssl_context()
