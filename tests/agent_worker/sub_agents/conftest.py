from dataclasses import replace

import openai
import pytest

from agent_worker.tools.tool import Effect
from tests.agent_worker.sub_agents.helpers import AGENTS
from tests.support.stack import Stack, stack_settings
from tests.support.tools import Probe
from tests.support.tree_rules import broken_tree_rules


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    settings = await new_settings(**stack_settings(scripted_model), agents=AGENTS, jwt_org_claim="org_id")
    async with Stack(settings) as stack, openai.DefaultAsyncHttpxClient() as stack.sdk_http:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack
        assert await broken_tree_rules(stack.sql) == []


@pytest.fixture
def refund(stack):
    probe = Probe("refund", Effect.OUTSIDE)
    stack.offer(replace(probe.tool, asks_first=True))
    return probe
