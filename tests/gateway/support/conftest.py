from uuid import uuid4

import pytest

from tests.support.stack import Stack, stack_settings


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    prices = {"prompt": 1, "completion": 2}
    settings = await new_settings(
        **stack_settings(scripted_model),
        jwt_org_claim="org_id",
        user_turns_per_minute=1000,
        models={
            "scripted": {"prices": prices, "vision": True},
            "small": {"prices": prices, "context_window": 2000},
        },
        agents={
            "desk": {"prompt": "You are the desk.", "handoffs": ["billing"]},
            "billing": {"prompt": "You are billing.", "tools": ["current_time"]},
        },
    )
    async with Stack(settings) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


@pytest.fixture
def org():
    return uuid4().hex


@pytest.fixture
def user(stack, org):
    return stack.user("ada", org=org)


@pytest.fixture
def admin(stack, org):
    return stack.user("boss", admin=True, org=org)


@pytest.fixture
async def support_access(admin, org):
    await admin.call("PUT", f"/v1/orgs/{org}", json={"support_access": True})
