"""Whole turns on providers that refuse a request, or end a reply, for a limit of their own."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from anabranch.testing.steps import Call, Finish, Raw, Refuse, Think
from tests.agent_worker.providers.scripted_apis import ScriptedApis
from tests.agent_worker.providers.shapes import delta, event
from tests.agent_worker.test_fallbacks import png
from tests.support.stack import Stack, stack_settings

ONLY_RESPONSES = "Function tools with reasoning_effort are not supported for this model. Use /v1/responses."


@pytest.fixture(scope="module")
async def apis():
    async with ScriptedApis() as apis:
        yield apis


@pytest.fixture(scope="module")
async def azure(apis):
    """An endpoint whose model takes tools only through the Responses API."""

    async def refuse(_request):
        return web.json_response({"error": {"message": ONLY_RESPONSES}}, status=400)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", refuse)
    app.router.add_post("/v1/{api:responses}", apis.handle)
    async with TestServer(app) as server:
        yield str(server.make_url("/v1"))


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model, apis, azure):
    models = {
        "claude": {"base_url": apis.url, "api": "anthropic", "fallbacks": ["scripted"]},
        "gpt": {"base_url": apis.url, "api": "responses"},
        "deployment": {"base_url": azure, "provider": "openai"},
        "pixtral": {"provider": "mistral", "vision": True},
    }
    async with Stack(await new_settings(**stack_settings(scripted_model), models=models)) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


@pytest.fixture(autouse=True)
def fresh_script(apis):
    apis.replies.clear()
    apis.bodies.clear()


async def test_reasoning_that_uses_up_the_ceiling_ends_the_turn_as_length(user, model, apis):
    apis.script(*[[Think("Let me see"), Finish("max_tokens")]] * 3)
    turn = await user.ask("hi", model="claude", params={"max_tokens": 20})
    assert (turn.types[-1], turn.result["finish_reason"], turn.answer) == ("turn_done", "length", "")
    assert (len(apis.bodies), model.requests) == (1, [])


@pytest.mark.parametrize(("steps", "answer"), [(["One.\nUs", "er: two"], "One."), (["\nUser: one"], "")])
async def test_what_is_stored_ends_at_the_stop_sequence(user, apis, steps, answer):
    apis.script(steps)
    turn = await user.ask("hi", model="gpt", params={"stop": ["\nUser:"]})
    stored = (await user.messages(turn.chat_id))[-1]["content"]
    assert (turn.types[-1], turn.answer, stored, len(apis.bodies)) == ("turn_done", answer, answer, 1)


@pytest.mark.parametrize(
    "refusal",
    [
        Refuse(400, "You have reached your specified API usage limits.", "invalid_request_error"),
        Refuse(429, "You have reached your API usage limits: monthly threshold", "rate_limit_error"),
    ],
    ids=["400", "429"],
)
async def test_a_fallback_answers_at_claudes_spend_limit(user, apis, refusal):
    apis.script(refusal)
    assert (await user.ask("hi", model="claude")).answer == "echo: hi"


async def test_a_model_that_takes_tools_only_through_responses_is_called_there(user, apis):
    apis.script([Think("hm"), Call("current_time")], "Noon.")
    assert (await user.ask("What time is it?", model="deployment")).answer == "Noon."
    assert "encrypted_content" in json.dumps(apis.bodies[1]["input"])


async def test_a_signature_that_openrouter_refuses_is_dropped_for_good(user, model):
    signed = delta(reasoning_details=[{"type": "reasoning.text", "text": "hm", "signature": "stale"}])
    raw = json.dumps({"message": "messages.1.content.0: Invalid `signature` in `thinking` block"})
    error = {"error": {"message": "Provider returned error", "code": 400, "metadata": {"raw": raw}}}
    model.script([Raw(event(signed)), "One."])
    model.respond = lambda body: Raw(event(error)) if "stale" in json.dumps(body) else "Fine."

    chat_id = (await user.ask("one")).chat_id

    assert [(await user.ask("more", chat_id=chat_id)).answer for _ in range(2)] == ["Fine."] * 2
    assert ["stale" in json.dumps(each.body) for each in model.requests] == [False, True, False, False]


async def test_an_overflow_in_bedrocks_words_is_compacted_and_retried(user, model):
    model.respond = lambda _: "Noted."
    chat_id = None
    for word in ("one ", "two ", "six "):
        chat_id = (await user.ask(word * 600, chat_id=chat_id)).chat_id
    model.script(Refuse(400, "Input is too long for requested model."))

    turn = await user.ask("And?", chat_id=chat_id)

    assert (turn.answer, bool(turn.of("memory_compacted"))) == ("Noted.", True)


async def test_a_chat_goes_on_past_the_providers_limit_on_images(user, model):
    def count_images(body):
        count = json.dumps(body).count("data:image")
        return Refuse(400, "Total number of images exceeds the maximum of 8") if count > 8 else f"{count}"

    model.respond = count_images
    image = await user.call("POST", "/v1/attachments", params={"name": "a.png"}, content=png())
    chat_id = None
    for _ in range(9):
        turn = await user.ask("And this?", model="pixtral", chat_id=chat_id, attachments=[image["id"]])
        chat_id = turn.chat_id

    assert turn.answer == "8"
    assert "You cannot see" in model.requests[-1].body["messages"][1]["content"]
