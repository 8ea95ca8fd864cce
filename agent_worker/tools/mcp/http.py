"""An HTTP client for the MCP SDK that limits the size of replies and reports HTTP error statuses."""

import json
from collections.abc import AsyncIterator
from typing import Any

import httpx2
from mcp.shared.exceptions import MCPError

from agent_worker.tools.mcp.oversized import cut_reply, error_reply, is_too_large, parse_start

_MAX_REFUSAL_BYTES = 2000
# These have a meaning in the protocol, which the SDK acts on.
_PROTOCOL_STATUSES = (400, 404)


class BoundedClient(httpx2.AsyncClient):
    def __init__(self, max_message_bytes: int, **options: Any) -> None:
        super().__init__(**options)
        self._max_message_bytes = max_message_bytes

    async def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> httpx2.Response:
        response = await super().send(request, stream=True, **options)
        if request.method == "POST" and response.is_error and response.status_code not in _PROTOCOL_STATUSES:
            return await _as_error_reply(response)
        headers = response.headers.copy()
        for name in ("content-encoding", "content-length"):
            headers.pop(name, None)
        body = _BoundedBody(response, self._max_message_bytes)
        bounded = httpx2.Response(response.status_code, headers=headers, stream=body, request=request)
        bounded.next_request = response.next_request
        if not stream:
            await bounded.aread()
        return bounded


class _BoundedBody(httpx2.AsyncByteStream):
    """A response body that replaces the first oversized MCP message by a truncated one, and then ends."""

    def __init__(self, response: httpx2.Response, max_bytes: int) -> None:
        self._response = response
        self._max_bytes = max_bytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        has_events = self._response.headers.get("content-type", "").lower().startswith("text/event-stream")
        message = bytearray()
        async for chunk in self._response.aiter_bytes():
            for piece in chunk.splitlines(keepends=True) if has_events else [chunk]:
                message += piece
                if is_too_large(message, self._max_bytes):
                    start = parse_start(bytes(message[: self._max_bytes]).removeprefix(b"data:"))
                    reply = cut_reply(start, _request_id(self._response.request) or start.get("id"))
                    yield b"data: %b\n\n" % reply if has_events else reply
                    return
                if has_events and piece.endswith((b"\n", b"\r")):
                    yield bytes(message)
                    message.clear()
        yield bytes(message)

    async def aclose(self) -> None:
        await self._response.aclose()


async def _as_error_reply(response: httpx2.Response) -> httpx2.Response:
    """Converts an HTTP error to a JSON-RPC error, the only kind whose message the SDK passes on."""
    body = b""
    try:
        async for chunk in response.aiter_bytes():
            if len(body := body + chunk) >= _MAX_REFUSAL_BYTES:
                break
    finally:
        await response.aclose()
    said = " ".join(body[:_MAX_REFUSAL_BYTES].decode(errors="replace").split())
    message = f"The server answered HTTP {response.status_code} {response.reason_phrase}."
    if said and not said.startswith("<"):
        message += f" It said: {said}"
    return httpx2.Response(
        response.status_code,
        headers={"content-type": "application/json"},
        content=error_reply(message, _request_id(response.request), {"http_status": response.status_code}),
        request=response.request,
    )


def is_rate_limit(error: MCPError) -> bool:
    """Whether an MCP error was caused by an HTTP 429 response."""
    return bool(error.error.data == {"http_status": httpx2.codes.TOO_MANY_REQUESTS})


def _request_id(request: httpx2.Request) -> object:
    return json.loads(request.content).get("id") if request.method == "POST" else None
