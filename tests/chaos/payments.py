"""A real MCP server on loopback that outlives the faults, and counts the calls to its one tool."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager, nullcontext

import uvicorn
from mcp.server.mcpserver import MCPServer

from anabranch.local.ports import free_port
from tests.support.waiting import eventually

PAY = "bank__pay"
# Long enough that a fault to a worker often finds a call under way.
CALL_SECONDS = 3


class _Server(uvicorn.Server):
    # Ctrl-C is for the whole run.
    capture_signals = nullcontext


class Bank:
    def __init__(self):
        self.paid = Counter()
        self._port = free_port()
        self.settings = f'[mcp_servers.bank]\nurl = "http://127.0.0.1:{self._port}/mcp"\n'

    @asynccontextmanager
    async def running(self):
        server = MCPServer("bank", log_level="CRITICAL")
        server.add_tool(self._pay, name="pay")
        app = server.streamable_http_app()
        http = _Server(uvicorn.Config(app, port=self._port, log_config=None, timeout_graceful_shutdown=1))
        serving = asyncio.create_task(http.serve())
        try:
            await eventually(lambda: http.started)
            yield self
        finally:
            http.should_exit = True
            await serving

    async def _pay(self, bill: str) -> str:
        self.paid[bill] += 1
        await asyncio.sleep(CALL_SECONDS)
        return f"Paid {bill}."
