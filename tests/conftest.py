"""Real Postgres and Redis for every test. A test gets a database of its own, cloned from a migrated one."""

import gc
import os
from contextlib import AsyncExitStack
from types import SimpleNamespace
from unittest.mock import AsyncMock, patch

import pytest
import structlog

from anabranch.local import ports
from anabranch.testing.scripted_model import ScriptedModel
from anabranch.testing.services import entered_aside
from anabranch.testing.stores import Databases
from indexer.pipeline import points
from shared.backends import open_backends
from shared.settings import Settings
from tests.support.servers import running_servers
from tests.support.stack import Stack, stack_settings

# The indexer's children give way to other work, so beside a full run they would starve. This makes all equal.
os.nice(19)
# With the default of 700, the collector takes a fourteenth of the run.
gc.set_threshold(50_000)

# Each of pytest's processes has ports of its own, since one is picked well before it is bound.
_process = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
ports._QUIET_PORTS = ports._QUIET_PORTS[_process :: int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))]

# By default a traceback is drawn with all its locals, which holds up the event loop for seconds.
structlog.get_config()["processors"][-1] = structlog.dev.ConsoleRenderer(
    colors=False, exception_formatter=structlog.dev.plain_traceback
)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: needs several real processes, a cluster or a download")


def pytest_itemcollected(item):
    # These fixtures download a client's npm packages, and run it in Node.
    if {"drive", "read_in_node"} & set(item.fixturenames):
        item.add_marker("slow")


@pytest.fixture(scope="module", autouse=True)
def small_collections():
    """Hides what earlier modules left from the garbage collector.

    Late in a run it would walk a gigabyte, and hold up the services on this event loop past their deadlines.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
async def one_keyword_encoder():
    """Has all indexers in this process share one child for keywords, which takes a second to start."""
    children, new_child = [], points.Child

    def shared_child(*arguments, **options):
        if not children:
            children.append(new_child(*arguments, **options))
        return SimpleNamespace(call=children[0].call, close=AsyncMock())

    with patch.object(points, "Child", shared_child):
        yield
    for child in children:
        await child.close()


@pytest.fixture(scope="session")
def servers():
    with running_servers() as servers:
        yield servers


@pytest.fixture(scope="session")
async def databases(servers):
    databases = Databases(servers.postgres_url, servers.redis_url)
    await databases.prepare()
    return databases


@pytest.fixture(scope="session")
def new_database(databases):
    """Makes a database and gives its URL: migrated, or with `empty=True` not."""
    return databases.new_postgres


@pytest.fixture(scope="session")
def new_settings(databases, new_database):
    """Makes settings for a fresh database and a Redis database that is emptied first."""

    async def new_settings(**overrides):
        redis_url = await databases.new_redis()
        defaults = {"internal_token": "internal-token-of-the-tests", "drain_seconds": 0}
        if "database_url" not in overrides:
            defaults["database_url"] = await new_database()
        return Settings(redis_url=redis_url, **defaults | overrides)

    return new_settings


@pytest.fixture
async def settings(databases, new_settings):
    yield (settings := await new_settings())
    await databases.drop_postgres(settings.database_url)


@pytest.fixture
async def backends(settings):
    async with entered_aside(open_backends(settings)) as backends:
        yield backends


@pytest.fixture(scope="session")
async def scripted_model():
    async with ScriptedModel() as model:
        yield model


@pytest.fixture
def model(scripted_model):
    """The scripted model, with nothing scripted yet. The test fails if it was sent an invalid history."""
    scripted_model.clear()
    yield scripted_model
    assert scripted_model.refused == []


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    async with Stack(await new_settings(**stack_settings(scripted_model))) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


@pytest.fixture
def stack(shared_stack, model):
    """A gateway and a worker with the usual settings, which a module's tests share as different users."""
    return shared_stack


@pytest.fixture
async def new_stack(databases, new_settings, model):
    """Makes a stack of the test's own: `await new_stack(gateways=2, workers=0, lease_seconds=1)`."""
    async with AsyncExitStack() as stacks:

        async def new_stack(gateways=1, workers=1, **overrides):
            settings = await new_settings(**stack_settings(model) | overrides)
            stacks.push_async_callback(databases.drop_postgres, settings.database_url)
            stack = await stacks.enter_async_context(Stack(settings))
            for _ in range(gateways):
                await stack.add_gateway()
            for _ in range(workers):
                await stack.add_worker()
            return stack

        yield new_stack


@pytest.fixture
def user(stack):
    return stack.user()
