"""Mends the tool schemas that an MCP server lists, before the SDK checks them."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCResponse


@asynccontextmanager
async def with_object_types(transport: AbstractAsyncContextManager[Any]) -> AsyncIterator[Any]:
    """Wraps a transport so that each listed tool's schema says `"type": "object"`.

    A schema that is made from a union has no type, and for one such tool the SDK refuses the whole list.
    """
    to_session, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()

    async def forward(messages: AsyncIterator[SessionMessage | Exception]) -> None:
        with to_session, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in messages:
                match message:
                    case SessionMessage(message=JSONRPCResponse(result={"tools": [*tools]})):
                        for tool in filter(lambda tool: isinstance(tool, dict), tools):
                            listed = tool.get("inputSchema")
                            tool["inputSchema"] = (listed if isinstance(listed, dict) else {}) | {
                                "type": "object"
                            }
                await to_session.send(message)

    with to_session, incoming:
        async with transport as (messages, outgoing), anyio.create_task_group() as tasks:
            tasks.start_soon(forward, messages)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()
