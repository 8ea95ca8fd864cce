import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.gateway.protocols.ai_sdk import CLIENT, running_driver
from tests.support.node import node_environment
from tests.support.stack import Stack, stack_settings

PAGE = {"title": "Rivers", "url": "https://example.com/r", "content": "They branch."}


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    """The usual one, with a web search that always finds the same page."""

    async def search(request):
        return web.json_response({"results": [PAGE]})

    app = web.Application()
    app.router.add_post("/search", search)
    async with TestServer(app) as tavily:
        searching = {"tavily_api_key": "tvly-test", "tavily_url": f"http://127.0.0.1:{tavily.port}"}
        async with Stack(await new_settings(**stack_settings(scripted_model), **searching)) as stack:
            await stack.add_gateway()
            await stack.add_worker()
            yield stack


@pytest.fixture(scope="module")
async def drive():
    async with running_driver(await node_environment(CLIENT)) as drive:
        yield drive
