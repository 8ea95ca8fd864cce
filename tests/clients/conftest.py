import pytest

from anabranch_client import AsyncAnabranch
from tests.support.client import JWT_SECRET
from tests.support.proxy import Link
from tests.support.stack import Stack, stack_settings


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    settings = await new_settings(
        **stack_settings(scripted_model),
        agents={"careful": {"ask_before": ["write_note"]}},
        jwt_org_claim="org",
        jwt_groups_claim="groups",
        keep_alive_seconds=0.2,
    )
    async with Stack(settings) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


@pytest.fixture
async def link(stack):
    async with Link(stack.gateways[0].url) as link:
        yield link


@pytest.fixture
async def app(link):
    async with AsyncAnabranch(link.url, jwt_secret=JWT_SECRET) as app:
        yield app


@pytest.fixture
def ada(app, request):
    """A user of the test's own, who reaches the gateway through `link`."""
    return app.as_user(request.node.name)
