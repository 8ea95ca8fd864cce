"""One gateway and one worker, as real processes, which a module's tests share as different users."""

import asyncpg
import openai
import pytest
from redis.asyncio import Redis

from tests.gateway.protocols.clients import node_reader, read_in_python, sdk_for
from tests.support.processes import Cluster
from tests.support.stack import stack_settings
from tests.support.tree_rules import broken_tree_rules

SETTINGS = """
ask_before = ["write_note"]
[models.scripted]
vision = true
[agents.reader]
tools = ["read_note"]
[agents.private]
orgs = ["acme"]
"""


@pytest.fixture(scope="module")
async def cluster(new_settings, scripted_model, tmp_path_factory):
    folder, stores = tmp_path_factory.mktemp("protocols"), await new_settings()
    (folder / "anabranch.toml").write_text(SETTINGS)
    settings = {"database_url": stores.database_url, "redis_url": stores.redis_url, "lease_seconds": 2}
    async with (
        Cluster(folder, **settings, **stack_settings(scripted_model)) as cluster,
        asyncpg.create_pool(stores.database_url, min_size=0, max_size=2) as cluster.sql,
        openai.DefaultAsyncHttpxClient() as cluster.sdk_http,
        Redis.from_url(stores.redis_url) as cluster.redis,
    ):
        await cluster.start("gateway", "worker")
        yield cluster
        assert await broken_tree_rules(cluster.sql) == []


@pytest.fixture
def new_user(cluster, model):
    def new_user():
        user = cluster.user()
        user.sdk_http = cluster.sdk_http
        return user

    return new_user


@pytest.fixture
def user(new_user):
    return new_user()


@pytest.fixture
def sdk(user):
    return sdk_for(user)


@pytest.fixture(scope="module")
async def read_in_node():
    async with node_reader() as read:
        yield read


@pytest.fixture(params=["python", "node"])
def read(request, read_in_node):
    return read_in_node if request.param == "node" else read_in_python
