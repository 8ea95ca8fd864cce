"""HTTP connections to a model's endpoint.

Requests are posted with aiohttp and not through the providers' SDKs, which would triple the CPU time of a
request, and give no way to batch a reply's packets.
"""

from contextlib import suppress
from typing import Any

import aiohttp
import aiohttp_socks
import httpx2
from aiohttp.http import HttpProcessingError

from agent_worker.providers.failures import MAX_ERROR_BYTES, ProviderError
from shared.http import proxy_for

_CONNECT_SECONDS = 10
_IDLE_SECONDS = 30

# The errors of a request that cannot have reached the endpoint.
NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.InvalidURL,
    aiohttp_socks.ProxyError,
    aiohttp_socks.ProxyConnectionError,
    aiohttp_socks.ProxyTimeoutError,
)
BROKEN = (aiohttp.ClientError, HttpProcessingError, OSError, *NEVER_SENT)


def open_session(base_url: str) -> aiohttp.ClientSession:
    """Makes a pool of connections, through the URL's proxy if it has one. A worker's turns bound its size."""
    proxy = proxy_for(base_url)
    pool: dict[str, Any] = {
        "limit": 0,
        "keepalive_timeout": _IDLE_SECONDS,
        "ssl": httpx2.create_ssl_context(),
    }
    connector: aiohttp.TCPConnector
    if proxy and proxy.startswith("socks"):
        socks, proxy = httpx2.URL(proxy), None
        # The proxy resolves host names, whether its scheme is `socks5` or `socks5h`.
        connector = aiohttp_socks.ProxyConnector(
            socks.host,
            socks.port or 1080,
            username=socks.username,
            password=socks.password,
            rdns=True,
            **pool,
        )
    else:
        connector = aiohttp.TCPConnector(**pool)
    return aiohttp.ClientSession(
        connector=connector,
        proxy=proxy,
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


async def read_error(response: aiohttp.ClientResponse) -> ProviderError:
    """Reads the start of a response whose status is no success, and closes it."""
    body = b""
    with suppress(*BROKEN):
        async with response:
            async for data in response.content.iter_any():
                if len(body := body + data) >= MAX_ERROR_BYTES:
                    break
    return ProviderError(body, response.status, response.headers)
