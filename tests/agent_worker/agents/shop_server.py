"""A real MCP server that writes down its calls: `python shop_server.py FILE`."""

import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("shop", log_level="CRITICAL")


def write_down(line):
    with Path(sys.argv[1]).open("a") as calls:
        print(line, file=calls)
    return f"done: {line}"


@server.tool()
def refund(order: str) -> str:
    return write_down(f"refund {order}")


@server.tool(annotations=ToolAnnotations(destructive_hint=False))
def tag(order: str) -> str:
    return write_down(f"tag {order}")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def status(order: str) -> str:
    return f"{order} is on its way"


server.run()
