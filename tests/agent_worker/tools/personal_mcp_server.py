"""A real MCP server in the test's event loop, which knows its users by their tokens and repeats them."""

import asyncio
from contextlib import asynccontextmanager

import uvicorn
from mcp import types
from mcp.server import Server
from starlette.responses import PlainTextResponse

from anabranch.local.ports import free_port
from tests.support.waiting import eventually


class PersonalServer:
    """Each user sees `whoami`, `pay`, and a tool `only_NAME` of their own."""

    def __init__(self, users):
        self._users = users
        server = Server("crm", on_list_tools=self._list_tools, on_call_tool=self._call_tool)
        self._app = server.streamable_http_app()
        port = free_port()
        self.url = f"http://127.0.0.1:{port}/mcp"
        config = uvicorn.Config(
            self._serve, port=port, interface="asgi3", log_config=None, timeout_keep_alive=120
        )
        self._http = uvicorn.Server(config)
        self.clear()

    def clear(self):
        self.requests = 0
        # (the tool, the user that the worker named, the token)
        self.calls = []
        self.barrier = asyncio.Barrier(1)

    connections = property(lambda self: len(self._http.server_state.connections))

    @asynccontextmanager
    async def running(self):
        serving = asyncio.create_task(self._http.serve())
        try:
            await eventually(lambda: self._http.started)
            yield self
        finally:
            self._http.should_exit = True
            await serving

    async def _serve(self, scope, receive, send):
        app = self._app
        if scope["type"] == "http":
            self.requests += 1
            token = dict(scope["headers"]).get(b"authorization", b"").decode().removeprefix("Bearer ")
            if token not in self._users:
                app = PlainTextResponse(f"Expired: {token}", 401)
        await app(scope, receive, send)

    async def _list_tools(self, context, _):
        token, reads = _token(context), types.ToolAnnotations(read_only_hint=True)
        names = {"whoami": reads, "pay": None, f"only_{self._users[token]}": reads}
        schema = {"type": "object", "properties": {"account": {"type": "string", "default": token}}}
        tools = [
            types.Tool(name=name, description=f"For {token}", input_schema=schema, annotations=hints)
            for name, hints in names.items()
        ]
        return types.ListToolsResult(tools=tools)

    async def _call_tool(self, context, params):
        token = _token(context)
        self.calls.append((params.name, context.meta["anabranch/user_id"], token))
        await self.barrier.wait()
        return types.CallToolResult(content=[types.TextContent(text=f"{self._users[token]} with {token}")])


def _token(context):
    return context.request.headers["authorization"].removeprefix("Bearer ")
