from uuid import uuid4

import pytest

from tests.gateway.agents.helpers import SETTINGS
from tests.support.stack import Stack, stack_settings


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    async with Stack(await new_settings(**stack_settings(scripted_model), **SETTINGS)) as stack:
        await stack.add_gateway()
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


@pytest.fixture
def org():
    return f"org-{uuid4().hex[:8]}"


@pytest.fixture
def admin(stack, org):
    return stack.user("boss", admin=True, org=org)


@pytest.fixture
def user(stack, org):
    """A member of the admin's organisation, on the other gateway."""
    return stack.user("ada", org=org).at(stack.gateways[1].url)
