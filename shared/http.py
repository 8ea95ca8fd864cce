"""Outgoing HTTP calls, and the proxy that each one takes."""

import ipaddress
import ssl
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import urlsplit
from urllib.request import getproxies

import httpx

if TYPE_CHECKING:
    # The commands import `proxy_for`, and start sooner without the settings.
    from shared.settings import Settings

NO_ANSWER = (httpx.HTTPError, TimeoutError)


def http_client(settings: "Settings") -> httpx.AsyncClient:
    """Returns a service's HTTP client. It honours the proxy variables, except for calls to the indexer."""
    return httpx.AsyncClient(transport=Transport(), mounts={settings.indexer_url: Transport(direct=True)})


def proxy_for(url: str) -> str | None:
    """Returns the proxy that HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY choose for a URL, if any.

    httpx would choose by itself, but it ignores IPv4 ranges in NO_PROXY and fails on IPv6 ranges.
    """
    proxies, target = getproxies(), urlsplit(url)
    proxy = proxies.get(target.scheme) or proxies.get("all")
    exemptions = (entry.strip().lower() for entry in proxies.get("no", "").split(","))
    if not proxy or any(_exempts(entry, target.hostname or "", target.netloc) for entry in exemptions):
        return None
    # Desktops write socks:// for SOCKS5.
    return proxy.replace("socks://", "socks5://") if "://" in proxy else f"http://{proxy}"


def _exempts(entry: str, host: str, host_and_port: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    domain = "." + entry.rpartition("://")[2].lstrip("*.")
    return entry == "*" or (
        domain != "." and any(f".{each}".endswith(domain) for each in (host, host_and_port))
    )


@cache
def _tls_context() -> ssl.SSLContext:
    """Returns the TLS context that all clients share, since loading the CA certificates takes 30 ms."""
    return httpx.create_ssl_context()


class Transport(httpx.AsyncBaseTransport):
    """Sends each request through the proxy that `proxy_for` returns for it."""

    def __init__(self, *, direct: bool = False) -> None:
        self._direct = direct
        self._tls = _tls_context()
        self._by_proxy: dict[str | None, httpx.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        proxy = None if self._direct else proxy_for(str(request.url))
        if proxy not in self._by_proxy:
            self._by_proxy[proxy] = httpx.AsyncHTTPTransport(verify=self._tls, proxy=proxy)
        try:
            return await self._by_proxy[proxy].handle_async_request(request)
        except AttributeError as error:
            # anyio raises this on uvloop if a connection is reset as soon as it is made. No code of ours ran.
            raise httpx.ConnectError("The connection was reset.") from error

    async def aclose(self) -> None:
        for transport in self._by_proxy.values():
            await transport.aclose()
