"""A member's front end sends a system message of its own to an agent that has a prompt."""

import pytest

from tests.gateway.protocols.ai_sdk import ui_message
from tests.gateway.protocols.hook import said
from tests.support.stack import Stack, stack_settings

RULE = "Speak like a pirate."
LIST = [said("system", RULE, id="s"), said("user", "Hi", id="q")]
BODIES = {
    "/api/ag-ui": {"threadId": "t", "runId": "r", "messages": LIST},
    "/api/ai-sdk": {"id": "t", "messages": [ui_message("system", RULE), ui_message("user", "Hi")]},
    "/api/chat": {"sessionId": "t", "messages": LIST},
}


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    settings = await new_settings(**stack_settings(scripted_model), system_prompt="You are the desk.")
    async with Stack(settings) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


@pytest.mark.parametrize("path", BODIES)
async def test_a_members_system_message_is_not_refused(user, model, path):
    model.script("Ahoy.")

    response = await user.request("POST", path, json=BODIES[path])

    assert (response.status_code, "Ahoy." in response.text) == (200, True)
    messages = model.requests[0].body["messages"]
    assert messages[0]["content"].startswith("You are the desk.")
    # The other two protocols take only questions and answers from a client's list.
    assert (RULE in str(messages)) == (path == "/api/ag-ui")
