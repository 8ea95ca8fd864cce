"""Which model and params a turn gets when its request names none."""

import pytest

from tests.gateway.protocols.ai_sdk import ui_message

MODELS = {"scripted": {}, "large": {}}
CHOICE = {"model": "large", "params": {"temperature": 0.3}}


@pytest.fixture
async def stack(new_stack):
    return await new_stack(models=MODELS)


def last_choice(model):
    body = model.requests[-1].body
    return body["model"], body.get("temperature")


async def test_a_regeneration_keeps_the_model_and_params_of_the_answer_that_it_replaces(user, model):
    first = await user.ask("one", **CHOICE)
    await user.ask("two", chat_id=first.chat_id, model="scripted")
    await user.regenerate(first.question_id)
    assert last_choice(model) == ("large", 0.3)
    await user.regenerate(first.question_id, model="scripted")
    assert last_choice(model) == ("scripted", 0.3)
    await user.regenerate(first.answer_id, params={})
    assert last_choice(model) == ("large", None)
    await user.regenerate(first.answer_id)
    assert last_choice(model) == ("large", 0.3)

    body = {"messages": [ui_message("user", "Hi")]}
    await user.request("POST", "/api/ai-sdk", json=body | CHOICE)
    for again in (body, {}):
        calls = len(model.requests)
        await user.request("POST", "/api/ai-sdk", json=again | {"trigger": "regenerate-message"})
        assert (len(model.requests), last_choice(model)) == (calls + 1, ("large", 0.3))


async def test_a_turn_goes_on_with_the_model_of_the_last_answer_while_it_is_configured(stack, user, model):
    first = await user.ask("one", **CHOICE)
    second = await user.ask("two", chat_id=first.chat_id)
    assert last_choice(model) == ("large", None)
    await user.edit(first.question_id, "1")
    assert last_choice(model) == ("large", None)
    await user.ask("2", chat_id=first.chat_id, model="scripted")
    await user.edit(second.question_id, "II")
    assert last_choice(model) == ("large", None)
    await user.ask("another chat")
    assert last_choice(model) == ("scripted", None)

    await stack.sql.execute("UPDATE turns SET spec['model'] = to_jsonb(text 'retired')")
    await user.ask("three", chat_id=first.chat_id)
    assert last_choice(model) == ("scripted", None)
    await user.regenerate(first.answer_id)
    assert last_choice(model) == ("scripted", 0.3)
