"""An MCP server with a shop's orders, for test_support_agent.py."""

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("shop")
ORDERS = {"dev": {"A-17": "delivered", "A-18": "delivered"}}


def orders_of(context: Context) -> dict[str, str]:
    # The worker names the user. The model has no say in it.
    return ORDERS.get(context.request_context.meta["anabranch/user_id"], {})


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def my_orders(context: Context) -> dict[str, str]:
    """The customer's orders, each with its status."""
    return orders_of(context)


@server.tool()
def refund(context: Context, order: str) -> str:
    """Refund one of the customer's orders."""
    if orders_of(context).get(order) != "delivered":
        raise ToolError("The customer has no such order, or it has been refunded.")
    orders_of(context)[order] = "refunded"
    return f"{order} is refunded."


server.run()
