from uuid import uuid4

import pytest

from tests.gateway.notes.fixtures import embeddings, embeddings_server  # noqa: F401
from tests.gateway.notes.helpers import add_indexer
from tests.support.stack import Stack, stack_settings

TOOLS = ["*", "remember", "forget", "search_chats"]


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model, embeddings_server, tmp_path_factory):  # noqa: F811
    settings = await new_settings(
        **stack_settings(scripted_model),
        **embeddings_server.settings,
        data_dir=tmp_path_factory.mktemp("data"),
        jwt_org_claim="org_id",
        tools=TOOLS,
        agents={"plain": {"tools": ["*"], "handoffs": ["default"]}},
        models={"scripted": {}, "small": {"context_window": 1000}},
        user_memories=30,
        user_turns_per_minute=1000,
    )
    async with Stack(settings) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        await add_indexer(stack)
        yield stack


@pytest.fixture
def org():
    return uuid4().hex
