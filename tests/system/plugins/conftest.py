import pytest

from tests.support.stack import Stack, stack_settings
from tests.system.plugins import guard


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    settings = await new_settings(
        **stack_settings(scripted_model),
        plugins=[guard.__name__],
        agents={"checked": {}},
        models={"scripted": {"vision": True}},
        jwt_org_claim="org_id",
        hook_seconds=2,
    )
    async with Stack(settings) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


@pytest.fixture
def seen():
    """Gives the texts that hooks of one kind have been given in this test."""
    guard.seen.clear()
    guard.release.clear()
    yield lambda kind: [text for each, _, text in guard.seen if each == kind]
    guard.release.set()
