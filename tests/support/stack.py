"""Our services in the test's own event loop, each on a real port. `processes.py` has them as processes."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from uuid import uuid4

import asyncpg
from redis.asyncio import Redis
from starlette.routing import Mount, Route

import agent_worker.app
import gateway.app
from anabranch.local.ports import free_port
from shared.service import Service, running
from tests.support.client import JWT_SECRET, Client, loopback_client, token_for
from tests.support.waiting import entered_aside


def stack_settings(model):
    """Settings for the scripted model. Nothing listens at the indexer's URL until a test adds one."""
    return {
        "model": "scripted",
        "openai_base_url": model.url,
        "openai_api_key": "sk-scripted-key",
        "jwt_secret": JWT_SECRET,
        "indexer_url": f"http://127.0.0.1:{free_port()}",
        "model_retry_seconds": 0.01,
    }


def sent(request):
    """What the model was given in a request, less the system message."""
    return [(each["role"], each["content"]) for each in request.body["messages"][1:]]


_first_gateways_routers = {}


def _create_gateway(settings):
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

    async def stop(self):
        """As on SIGTERM."""
        await self._exit.aclose()


class Stack:
    def __init__(self, settings):
        self.settings = settings
        self.gateways, self.workers = [], []
        self._exit = AsyncExitStack()

    async def __aenter__(self):
        enter = self._exit.enter_async_context
        self.http = await enter(loopback_client(seconds=30))
        self.sql = await enter(asyncpg.create_pool(self.settings.database_url, min_size=0, max_size=2))
        self.redis = await enter(Redis.from_url(self.settings.redis_url))
        return self

    async def __aexit__(self, *_):
        await self._exit.aclose()

    def user(self, name=None, admin=False, org=None):
        name = name or f"user-{uuid4().hex[:8]}"
        return Client(self.http, self.gateways[0].url, name, token_for(name, admin, org_id=org))

    async def add_gateway(self, **changes):
        self.gateways.append(await self.add(_create_gateway, **changes))
        return self.gateways[-1]

    async def add_worker(self, **changes):
        self.workers.append(await self.add(agent_worker.app.create_app, **changes))
        return self.workers[-1]

    def offer(self, *tools):
        """Give the workers tools of the test's own."""
        for worker in self.workers:
            toolbox = worker.app.state.context.toolbox
            toolbox.offer("~tests", list(tools), "")

    async def add(self, create_app, port=0, **changes):
        app = create_app(self.settings.model_copy(update=changes))
        own_exit = await self._exit.enter_async_context(AsyncExitStack())
        port = await own_exit.enter_async_context(entered_aside(running(app, "127.0.0.1", port)))
        return Running(app, f"http://127.0.0.1:{port}", own_exit)
