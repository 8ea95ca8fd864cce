"""The connections to a model's endpoint."""

from collections.abc import AsyncIterator
from contextlib import suppress

import aiohttp
import httpx2
from aiohttp.http import HttpProcessingError

from agent_worker.providers.batching import Batcher, PacketBuffer
from agent_worker.providers.failures import MAX_ERROR_BYTES, ProviderError
from shared.http import proxy_for

_CONNECT_SECONDS = 10
_IDLE_SECONDS = 30

TIMEOUT = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
# In place of an SDK's own, which would take headers from the environment to every endpoint.
HEADERS = {"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "anabranch"}
BROKEN = (httpx2.HTTPError, aiohttp.ClientError, HttpProcessingError, OSError)
NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.InvalidURL,
    httpx2.ConnectError,
    httpx2.ProxyError,
)


def http_client(base_url: str, batcher: Batcher) -> httpx2.AsyncClient:
    """Makes the client that an SDK posts with. It raises `ProviderError` for a status that is no success.

    Its connections have no cap, since a worker's turns have one.
    """
    proxy = proxy_for(base_url)
    transport: httpx2.AsyncBaseTransport
    # aiohttp costs less CPU for each token, but it knows no SOCKS.
    if proxy and proxy.startswith("socks"):
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS)
        transport = httpx2.AsyncHTTPTransport(proxy=proxy, limits=limits)
    else:
        transport = _AiohttpTransport(proxy, batcher)
    return httpx2.AsyncClient(
        transport=transport,
        trust_env=False,
        # A redirect would take the operator's headers to another host.
        follow_redirects=False,
        event_hooks={"response": [_raise_provider_error]},
    )


def start_batching(response: httpx2.Response) -> None:
    """Has the rest of the body arrive in batches, unless it comes through a SOCKS proxy."""
    if body := response.extensions.get("body"):
        body.start_batching()


def body_of(response: httpx2.Response) -> AsyncIterator[bytes]:
    """Returns the body's pieces, straight from aiohttp where possible: httpx adds three generators."""
    body: _Body | None = response.extensions.get("body")
    return aiter(body) if body and "content-encoding" not in response.headers else response.aiter_bytes()


async def _raise_provider_error(response: httpx2.Response) -> None:
    # Ahead of the SDK, which would read an error's body however long it is.
    if response.is_success:
        return
    body = b""
    with suppress(*BROKEN):
        async for data in response.aiter_bytes():
            if len(body := body + data) >= MAX_ERROR_BYTES:
                break
    raise ProviderError(body, response.status_code, response.headers)


class _AiohttpTransport(httpx2.AsyncBaseTransport):
    """Sends an SDK's requests with aiohttp. The SDKs' own such transports give no way to batch a reply."""

    def __init__(self, proxy: str | None, batcher: Batcher) -> None:
        self._batcher = batcher
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=httpx2.create_ssl_context()
            ),
            proxy=proxy,
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response = await self._session.request(
            request.method,
            str(request.url),
            headers=request.headers.multi_items(),
            data=request.content if isinstance(request.stream, httpx2.ByteStream) else request.stream,
            allow_redirects=False,
        )
        body = _Body(response, self._batcher)
        return httpx2.Response(
            response.status, headers=response.raw_headers, stream=body, extensions={"body": body}
        )

    async def aclose(self) -> None:
        await self._session.close()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse, batcher: Batcher) -> None:
        self._response = response
        self._batcher = batcher
        self._buffer: PacketBuffer | None = None

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._response.content.iter_any()

    def start_batching(self) -> None:
        # A reply that has ended has given its connection back, and one of known length is no stream.
        transport = self._response.connection and self._response.connection.transport
        if transport and not transport.is_closing() and self._response.content_length is None:
            self._buffer = PacketBuffer(transport, self._batcher)
            self._response.content.on_eof(self._buffer.detach)

    async def aclose(self) -> None:
        if self._buffer:
            self._buffer.detach()
        # This closes a connection whose reply has not ended.
        self._response.release()
