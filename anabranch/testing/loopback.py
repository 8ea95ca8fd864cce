"""The base of the HTTP servers that stand in for outside services."""

from typing import Self

from aiohttp import web

from anabranch.local.ports import LOOPBACK

_MAX_REQUEST_BYTES = 256 * 2**20


class LoopbackServer:
    """Serves one POST route on a free port for as long as it is entered. `url` is then its base URL."""

    def __init__(self, base_path: str, route: str = "") -> None:
        self._base_path, self._route = base_path, route
        self.url = ""

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=_MAX_REQUEST_BYTES)
        app.router.add_post(self._base_path + self._route, self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, 0, backlog=1024).start()
        self.url = f"http://{LOOPBACK}:{self._runner.addresses[0][1]}{self._base_path}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        raise NotImplementedError
