"""A replay runs hooks and plugins' tools as a turn does."""

import pytest

from anabranch.testing.steps import Call
from tests.gateway.support.helpers import replayed
from tests.support.attachments import images_in
from tests.system.plugins.guard import CARD

pytestmark = pytest.mark.usefixtures("seen")


@pytest.fixture
def admin(stack):
    return stack.user(admin=True, org="acme")


async def test_new_calls_results_and_replies_pass_the_hooks(admin, model):
    turns = [await admin.ask("Hello")]
    model.script(Call("look_up", {"who": "me"}), f"It is {CARD}.")
    [line] = await replayed(admin, turns, agent="checked")
    assert line["new"]["answer"] == "It is [card]."
    assert line["new"]["tool_calls"] == [
        {"function": "look_up", "arguments": {"who": "Ada"}, "result": "live"}
    ]
    assert "Ada pays with [card]" in model.requests[-1].body["messages"][-1]["content"]

    model.script("output blocks")
    [line] = await replayed(admin, turns, agent="checked")
    assert (line["new"]["status"], line["error"]["code"], line["new"]["answer"]) == ("failed", "blocked", "")


async def test_the_model_is_shown_an_image_that_a_new_call_returns(admin, model):
    turn = await admin.ask("Hello")
    model.script(Call("draw"), "A square.")
    [line] = await replayed(admin, [turn])
    assert (line["error"], line["new"]["answer"]) == (None, "A square.")
    assert len(images_in(model.requests[-1])) == 1
