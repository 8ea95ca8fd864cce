"""A stack with approvals and agents, and the clients that read OpenAI's APIs and AG-UI from it."""

import openai
import pytest

from tests.gateway.protocols.clients import node_reader, read_in_python, sdk_for
from tests.support.stack import Stack, stack_settings
from tests.support.tree_rules import broken_tree_rules

SETTINGS = {
    "ask_before": ["write_note"],
    "models": {"scripted": {"vision": True}},
    "agents": {"reader": {"tools": ["read_note"]}, "private": {"orgs": ["acme"]}},
}


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    settings = await new_settings(**stack_settings(scripted_model), **SETTINGS)
    async with Stack(settings) as stack, openai.DefaultAsyncHttpxClient() as stack.sdk_http:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack
        assert await broken_tree_rules(stack.sql) == []


@pytest.fixture
def new_user(stack):
    def new_user():
        user = stack.user()
        user.sdk_http = stack.sdk_http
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


@pytest.fixture(params=["python", pytest.param("node", marks=pytest.mark.slow)])
def read(request):
    return request.getfixturevalue("read_in_node") if request.param == "node" else read_in_python
