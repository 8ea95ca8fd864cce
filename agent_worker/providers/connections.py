"""The connections to a model's endpoint."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import cast

import aiohttp
import httpx2
from aiohttp.http import HttpProcessingError

from agent_worker.providers.failures import MAX_COMPLAINT_BYTES, Complaint
from shared.http import proxy_for

TIMEOUT = httpx2.Timeout(None, connect=10)
# In place of an SDK's own, which would take headers from the environment to every endpoint.
HEADERS = {"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "anabranch"}
BROKEN = (httpx2.HTTPError, aiohttp.ClientError, HttpProcessingError, OSError)
NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.InvalidURL,
    httpx2.ConnectError,
    httpx2.ProxyError,
)


def http_client(
    base_url: str, *, on_aiohttp: type[httpx2.AsyncClient], on_httpx: type[httpx2.AsyncClient]
) -> httpx2.AsyncClient:
    """Makes one of an SDK's two HTTP clients. It raises `Complaint` for a status that is no success."""
    proxy = proxy_for(base_url)
    # aiohttp costs less CPU for each token, but it knows no SOCKS.
    socks = proxy is not None and proxy.startswith("socks")
    return (on_httpx if socks else on_aiohttp)(
        proxy=proxy,
        trust_env=False,
        verify=httpx2.create_ssl_context(),
        # There is no cap, since a worker's turns are capped. The two libraries spell that differently.
        limits=httpx2.Limits(max_connections=None if socks else 0, keepalive_expiry=30),
        # A redirect would take the operator's headers to another host.
        follow_redirects=False,
        event_hooks={"response": [_raise_complaint]},
    )


def body_of(response: httpx2.Response) -> AsyncIterator[bytes]:
    # Undecoded where it can be, which spares each chunk two generators.
    if "content-encoding" in response.headers:
        return response.aiter_bytes()
    return aiter(cast(httpx2.AsyncByteStream, response.stream))


async def _raise_complaint(response: httpx2.Response) -> None:
    # Ahead of the SDK, which would read an error's body however long it is.
    if response.is_success:
        return
    body = b""
    with suppress(*BROKEN):
        async for data in response.aiter_bytes():
            if len(body := body + data) >= MAX_COMPLAINT_BYTES:
                break
    raise Complaint(body, response.status_code, response.headers)
