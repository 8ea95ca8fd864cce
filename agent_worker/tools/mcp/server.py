"""Keeps an MCP server connected, for a worker or for one turn, lists its tools, and calls them."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import anyio
import httpx2
import structlog
from anyio.abc import TaskGroup
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from agent_worker.tools.mcp.convert import as_text, as_tool, is_read_only
from agent_worker.tools.mcp.http import is_rate_limit
from agent_worker.tools.mcp.session import Session, connect_over_http, connect_over_stdio
from agent_worker.tools.tool import Tool, ToolContext, ToolResult
from shared.background import wait_until_set
from shared.owners import name_of, org_of
from shared.service.logs import TASK_KEYS
from shared.settings import Settings
from shared.settings.credentials import keys_among, reveal, reveal_headers, without_keys
from shared.text import clean, cut

log = structlog.get_logger()

_START_SECONDS = 10
_GOODBYE_SECONDS = 2
_LIST_EVERY_SECONDS = 10
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 10
_MAX_INSTRUCTION_BYTES = 8192

# Takes a server's name, its tools and its instructions.
OfferTools = Callable[[str, list[Tool], str], None]


@asynccontextmanager
async def connected_servers(settings: Settings, offer: OfferTools) -> AsyncIterator[list["McpServer"]]:
    """Keeps the servers that all turns share connected until the block ends."""
    servers = [
        McpServer(name, settings, offer)
        for name, each in settings.mcp_servers.items()
        if not each.is_per_user
    ]
    async with kept_connected(servers):
        # The wait lets the first turns have the tools of the servers that are up.
        await wait_for_tools(servers)
        yield servers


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
    """Waits a few seconds for connecting servers to list their tools, or to fail."""
    with anyio.move_on_after(_START_SECONDS):
        for server in servers:
            await server.first_try_over.wait()


class McpServer:
    """A self-reconnecting client of one MCP server, which reports the server's tools to `offer`.

    With `token`, which gives a user's bearer token, it serves one turn. Without, all of a worker's turns.
    """

    def __init__(
        self, name: str, settings: Settings, offer: OfferTools, token: Callable[[], str] | None = None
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
        self._token = token
        self._env = {variable: reveal(value, owner) for variable, value in self._settings.env.items()}
        self._keys = keys_among(self._headers | self._env)
        self._session: Session | None = None
        # This is clear while an expired session is being replaced, and calls wait for it.
        self._settled = asyncio.Event()
        self._last_cause = "it did not answer in time"
        self._is_stopping = False
        self._check_now = asyncio.Event()
        self._cancel_scope = anyio.CancelScope()

    @property
    def failure(self) -> str | None:
        """The reason why the server is not connected, or None if it is."""
        return None if self._session else self._last_cause

    async def keep_connected(self) -> None:
        TASK_KEYS.set(self._keys)
        with self._cancel_scope:
            async with anyio.create_task_group() as sessions:
                await self._reconnect_forever(sessions)

    def stop(self) -> None:
        # A server's process is ended under an anyio shield, which cancelling the task would ignore.
        # One that is connected gets a moment first, in which to be told that its session is over.
        self._cancel_scope.deadline = anyio.current_time() + (_GOODBYE_SECONDS if self._session else 0)
        self._is_stopping = True
        self._check_now.set()

    async def _reconnect_forever(self, sessions: TaskGroup) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                # An expired session is replaced at once, and the tools stay on offer meanwhile.
                while not self._is_stopping:
                    await self._keep_session(sessions)
            except Exception as error:
                cause = self._cause(error)
                if self._session or cause != self._last_cause:
                    log.warning("mcp_server_down", server=self.name, cause=cause)
                if self._session:
                    pause = _FIRST_PAUSE_SECONDS
                self._last_cause = cause
            ended, self._session = self._session, None
            self._settled.set()
            self._offer(self.name, [], "")
            # A turn has begun without these tools by now, so it has no use for another try.
            gives_up = self._is_for_a_turn and not self.first_try_over.is_set()
            self.first_try_over.set()
            if gives_up or self._is_stopping:
                return
            if ended and self._settings.command:
                # The old process may hold a lock or a port that the new one needs.
                await ended.closed.wait()
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _keep_session(self, sessions: TaskGroup) -> None:
        """Opens a session and keeps its tools on offer, until it expires or we stop. A failure is raised."""
        session = Session(self._listing_seconds, on_failure=self._check_now.set)
        await sessions.start(session.run, self._connect())
        try:
            self._check_now.clear()
            count = await self._offer_tools(session)
            if self._session is None and not self._is_for_a_turn:
                log.info("mcp_server_up", server=self.name, tools=count)
            self._session = session
            self._settled.set()
            self.first_try_over.set()
            while not (self._is_stopping or session.has_expired):
                await self._check_when_due(session)
        finally:
            session.close()

    async def _check_when_due(self, session: Session) -> None:
        """Waits until a health check is due, and performs it by listing the server's tools again."""
        if self._is_for_a_turn:
            await self._check_now.wait()
        else:
            await wait_until_set(self._check_now, _LIST_EVERY_SECONDS)
        self._check_now.clear()
        if self._is_stopping or session.has_expired:
            return
        try:
            await self._offer_tools(session)
        except SessionNotFoundError:
            self._replace(session)
        except MCPError as error:
            # A server that limits our rate is up, and its last listing still holds.
            if not is_rate_limit(error):
                raise

    async def _offer_tools(self, session: Session) -> int:
        tools = [as_tool(self.name, self._masked(each), self._call) for each in await session.list_tools()]
        instructions = without_keys(clean(session.instructions), self._keys).strip()
        self._offer(self.name, tools, cut(instructions, _MAX_INSTRUCTION_BYTES))
        return len(tools)

    def _replace(self, expired: Session) -> None:
        """Marks a session as expired so that a new one is opened, unless it has been replaced already."""
        if expired is self._session:
            expired.has_expired = True
            self._settled.clear()
            self._check_now.set()

    def _connect(self) -> AbstractAsyncContextManager[Client]:
        if url := self._settings.url:
            authorise = self._authorise if self._is_for_a_turn else None
            return connect_over_http(url, self._headers, self._settings.max_message_bytes, authorise)
        return connect_over_stdio(self._settings, self._env)

    def _authorise(self, request: httpx2.Request) -> httpx2.Request:
        """Adds the user's token to a request. A signed one is new each time, since a turn may outlast it."""
        assert self._token
        header = {"Authorization": f"Bearer {self._token()}"}
        self._keys += [key for key in keys_among(header) if key not in self._keys]
        request.headers.update(header)
        return request

    async def _call(self, tool: types.Tool, context: ToolContext, arguments: dict[str, Any]) -> ToolResult:
        # A server runs no call in a session that it does not know, so a second try cannot repeat an effect.
        for _ in range(2):
            while not self._settled.is_set():
                await self._settled.wait()
            if (session := self._session) is None:
                return _not_made(f"The server {self.name} is down ({self._last_cause}).")
            try:
                return await self._call_in(session, tool, context, arguments)
            except SessionNotFoundError:
                self._replace(session)
        return _not_made(f"The server {self.name} does not know the session that it has just opened.")

    async def _call_in(
        self, session: Session, tool: types.Tool, context: ToolContext, arguments: dict[str, Any]
    ) -> ToolResult:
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
            result = await session.call_tool(tool.name, arguments, meta)
        except SessionNotFoundError:
            raise
        except ConnectionClosedError:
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


def _not_made(why: str) -> ToolResult:
    return ToolResult(f"{why} The call was not made.", is_error=True)
