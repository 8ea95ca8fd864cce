import asyncio
import os
import subprocess

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from anabranch.errors import StackError
from tests.dialects.ai_sdk import environment_with_node, install_client, running_driver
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
    try:
        environment = await asyncio.to_thread(environment_with_node)
        await asyncio.to_thread(install_client, environment)
    except (StackError, subprocess.SubprocessError) as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"the AI SDK needs Node 22 and its npm packages: {error}")
    async with running_driver(environment) as drive:
        yield drive
