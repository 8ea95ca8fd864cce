"""Runs gateways, workers and indexers on the current event loop, each on a real port."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from starlette.routing import BaseRoute, Mount, Route

import gateway.app
from anabranch.local.ports import LOOPBACK
from shared.service import Service, running
from shared.settings import Settings

T = TypeVar("T")

_first_gateways_routers: dict[int, BaseRoute] = {}


def create_gateway(settings: Settings) -> Service:
    """Creates a gateway that reuses the routers of the first one, which hold no state of their app.

    FastAPI would otherwise build each route's validators again for each app, at the route's first request.
    """
    app = gateway.app.create_app(settings)
    for place, route in enumerate(app.routes):
        if not isinstance(route, Route | Mount):
            app.routes[place] = _first_gateways_routers.setdefault(place, route)
    return app


@dataclass
class Running:
    app: Service
    url: str
    _exit: AsyncExitStack

    async def stop(self) -> None:
        """Stops the service as SIGTERM would."""
        await self._exit.aclose()


class Services:
    """The services of one deployment. Leaving the block stops them, the newest first."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._exit = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit.aclose()

    async def add(
        self, create_app: Callable[[Settings], Service], port: int = 0, **changes: object
    ) -> Running:
        """Starts a service, with these changes to the settings."""
        app = create_app(self.settings.model_copy(update=changes))
        own_exit = await self._exit.enter_async_context(AsyncExitStack())
        port = await own_exit.enter_async_context(entered_aside(running(app, LOOPBACK, port)))
        return Running(app, f"http://{LOOPBACK}:{port}", own_exit)


@asynccontextmanager
async def entered_aside(manager: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
    """Holds a context manager open in a task of its own.

    A task group must be left by the task that entered it, and pytest ends a fixture in another task.
    """
    entered: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    leave = asyncio.Event()

    async def hold() -> None:
        async with manager as value:
            entered.set_result(value)
            await leave.wait()

    holder = asyncio.create_task(hold())
    try:
        either: list[asyncio.Future[Any]] = [entered, holder]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if holder.done():
            holder.result()
        yield entered.result()
    finally:
        leave.set()
        await holder
