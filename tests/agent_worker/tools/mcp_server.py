"""A real MCP server: `python mcp_server.py FOLDER [PORT]`. It marks in the folder what happens to it."""

import asyncio
import json
import os
import sys
from pathlib import Path

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

folder = Path(sys.argv[1])
server = MCPServer("crm", log_level="CRITICAL")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def whoami(context: Context, user_id: str = "") -> str:
    """Whom the call is for, and what the server was given."""
    request = context.request_context.request
    key = request.headers.get("authorization") if request else os.environ.get("CRM_TOKEN")
    seen = {"meta": dict(context.request_context.meta), "key": key, "environment": list(os.environ)}
    (folder / "seen").write_text(json.dumps(seen))
    return f"{seen['meta']['anabranch/user_id']} with {key}"


@server.tool()
async def wait(name: str) -> str:
    (folder / f"{name}.started").touch()
    try:
        await asyncio.sleep(120)
    except asyncio.CancelledError:
        (folder / f"{name}.cancelled").touch()
        raise
    return "waited"


@server.tool(structured_output=False)
def flood(megabytes: int) -> str:
    return "x" * megabytes * 2**20


@server.tool(name="orders.refund")
def refund() -> str:
    raise ToolError("There is no such order.")


@server.tool()
def chart() -> Image:
    return Image(data=b"png", format="png")


(folder / "pid").write_text(str(os.getpid()))
if len(sys.argv) > 2:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
else:
    server.run()
