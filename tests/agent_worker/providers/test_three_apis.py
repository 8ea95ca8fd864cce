"""One chat that moves through all three APIs, each of which checks its own seals and the pairing of calls."""

import json

import pytest

from anabranch.testing.steps import Call, Refuse, Think
from tests.agent_worker.providers.scripted_apis import FRESH, OUTPUT, READ, WRITTEN, ScriptedApis

PRICES = {"prompt": 3, "completion": 15, "cached": 0.3, "cache_write": 3.75}


async def test_a_chat_changes_provider_at_any_message(new_stack, model):
    async with ScriptedApis() as apis:
        models = {
            "claude": {"base_url": apis.url, "api": "anthropic", "prices": PRICES},
            "gpt": {"base_url": apis.url, "api": "responses", "prices": PRICES, "fallbacks": ["claude"]},
        }
        user, chat_id = (await new_stack(models=models)).user(), None
        order = ["claude", "gpt", "scripted", "claude", "scripted", "gpt"]
        for name in order:
            calls = [Call("current_time", id="same"), Call("current_time", {"timezone": "UTC"})]
            (model if name == "scripted" else apis).script(
                [Think(f"{name} plans"), "Looking.", *calls], [Think(f"{name} decides"), "Noon."]
            )
            turn = await user.ask("What time is it?", model=name, chat_id=chat_id)
            assert (turn.types[-1], turn.answer) == ("turn_done", "Looking.\n\nNoon.")
            chat_id = turn.chat_id
        cost = (FRESH * 3 + READ * 0.3 + WRITTEN * 3.75 + OUTPUT * 15) / 1e6
        usage = turn.result["usage"]
        assert (usage["cached_tokens"], usage["cache_write_tokens"]) == (2 * READ, 2 * WRITTEN)
        assert usage["cost"] == pytest.approx(2 * cost)

        # In the middle of an answer too, and with a schema.
        apis.script([Think("gpt plans"), Call("current_time")], Refuse(503, "down"), '{"hour": 12}')
        schema = {"type": "object", "properties": {"hour": {"type": "integer"}}}
        turn = await user.ask("And now?", chat_id=chat_id, output_schema=schema)
        assert (turn.result["output"], apis.bodies[-1]["model"]) == ({"hour": 12}, "claude")

    # The schema changed the prompt, to which Claude's earlier thinking was bound.
    assert apis.refused == ["messages.1: Invalid `signature` in `thinking` block"]
    for body, name in ((apis.bodies[5], "claude"), (apis.bodies[7], "gpt")):
        thoughts = {each: json.dumps(body).count(f"{each} plans") for each in order}
        assert thoughts == dict.fromkeys(order, 0) | {name: 2}
