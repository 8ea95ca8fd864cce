"""Starts an MCP server and speaks to it over stdio. The SDK's own transport reads a line of any length."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import msgspec
import structlog
from anyio.abc import ByteReceiveStream, ByteSendStream, ObjectReceiveStream, ObjectSendStream, Process
from mcp.client.stdio import get_default_environment
from mcp.os.posix.utilities import terminate_posix_process_tree
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from agent_worker.tools.mcp.oversized import cut_reply, is_too_large, parse_start
from shared.settings.mcp_servers import McpServerSettings

log = structlog.get_logger()

_EXIT_SECONDS = 2
_TAIL_BYTES = 256
# Some SDKs write a reply's id after its result.
_ID_AT_THE_END = re.compile(rb'"id"\s*:\s*(\d+|"[\w-]*")\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?}\s*$')
_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


@asynccontextmanager
async def stdio_transport(server: McpServerSettings, env: dict[str, str]) -> AsyncIterator[Any]:
    process = await anyio.open_process(
        [server.command or "", *server.args],
        env=get_default_environment() | env,
        cwd=server.cwd,
        stderr=None,
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    to_session, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, from_session = anyio.create_memory_object_stream[SessionMessage]()
    try:
        with to_session, incoming, outgoing, from_session:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_read, process.stdout, to_session, server.max_message_bytes)
                tasks.start_soon(_write, from_session, process.stdin)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()
    finally:
        with anyio.CancelScope(shield=True):
            await _stop(process, process.stdin)


async def _read(stdout: ByteReceiveStream, session: ObjectSendStream[SessionMessage], max_bytes: int) -> None:
    with suppress(*_CLOSED):
        async with session:
            async for line in _lines(stdout, max_bytes):
                try:
                    text = line.decode(errors="replace")
                    message = jsonrpc_message_adapter.validate_json(text, by_name=False)
                except ValueError:
                    log.warning("mcp_line_unreadable", bytes=len(line))
                else:
                    await session.send(SessionMessage(message))


async def _lines(stdout: ByteReceiveStream, max_bytes: int) -> AsyncIterator[bytes]:
    """Yields the server's output by line. An oversized line is replaced by a truncated reply."""
    head, tail = bytearray(), b""
    async for chunk in stdout:
        for place, piece in enumerate(chunk.split(b"\n")):
            if place and head:
                yield _shortened(bytes(head), tail) if is_too_large(head, max_bytes) else bytes(head)
                head, tail = bytearray(), b""
            head += piece[: max_bytes + 1 - len(head)]
            tail = (tail + piece)[-_TAIL_BYTES:]


def _shortened(head: bytes, tail: bytes) -> bytes:
    start = parse_start(head)
    if "method" in start:
        # It is the server's own request or notification, so no call waits for it.
        return b""
    last_id = _ID_AT_THE_END.search(tail)
    return cut_reply(start, start.get("id", last_id and msgspec.json.decode(last_id[1])))


async def _write(session: ObjectReceiveStream[SessionMessage], stdin: ByteSendStream) -> None:
    with suppress(*_CLOSED):
        async with session:
            async for each in session:
                line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                await stdin.send(f"{line}\n".encode())


async def _stop(process: Process, stdin: ByteSendStream) -> None:
    """Closes the server's input, which asks it to exit, and then ends whatever is left of its processes."""
    with anyio.move_on_after(_EXIT_SECONDS), suppress(*_CLOSED):
        await stdin.aclose()
        await process.wait()
    await terminate_posix_process_tree(process, _EXIT_SECONDS)
    with anyio.move_on_after(_EXIT_SECONDS), suppress(*_CLOSED):
        await process.aclose()
