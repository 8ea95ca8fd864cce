"""Our services in the test's own event loop, each on a real port. `processes.py` has them as processes."""

from uuid import uuid4

import asyncpg
from redis.asyncio import Redis

import agent_worker.app
from anabranch.local.ports import free_port
from anabranch.testing.services import Services, create_gateway
from tests.support.client import JWT_SECRET, Client, loopback_client, token_for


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


class Stack(Services):
    def __init__(self, settings):
        super().__init__(settings)
        self.gateways, self.workers = [], []

    async def __aenter__(self):
        enter = self._exit.enter_async_context
        self.http = await enter(loopback_client(seconds=30))
        self.sql = await enter(asyncpg.create_pool(self.settings.database_url, min_size=0, max_size=2))
        self.redis = await enter(Redis.from_url(self.settings.redis_url))
        return self

    def user(self, name=None, admin=False, org=None):
        name = name or f"user-{uuid4().hex[:8]}"
        return Client(self.http, self.gateways[0].url, name, token_for(name, admin, org_id=org))

    async def add_gateway(self, **changes):
        self.gateways.append(await self.add(create_gateway, **changes))
        return self.gateways[-1]

    async def add_worker(self, **changes):
        self.workers.append(await self.add(agent_worker.app.create_app, **changes))
        return self.workers[-1]

    def offer(self, *tools):
        """Give the workers tools of the test's own."""
        for worker in self.workers:
            toolbox = worker.app.state.context.toolbox
            toolbox.offer("~tests", list(tools), "")
