import pytest

from tests.agent_worker.tools.openapi.rest_server import RestServer


@pytest.fixture(scope="module")
async def running_api():
    async with RestServer().running() as server:
        yield server


@pytest.fixture
def api(running_api):
    running_api.clear()
    return running_api
