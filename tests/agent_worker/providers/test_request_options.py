"""What each API is sent of a turn's params, a forced tool call, a prefill and images."""

import json
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_worker.providers.stop_sequences import StopSequences
from agent_worker.tools.current_time import current_time
from anabranch.testing.history import fault_in_history
from anabranch.testing.scripted_model import ScriptedModel
from anabranch.testing.steps import Call, Refuse, Think
from shared.chats import Attachment, Message, Text, ToolCall, ToolResult
from shared.events import AnswerDelta
from tests.agent_worker.providers.scripted_apis import ScriptedApis
from tests.agent_worker.providers.test_body import (
    DEEPSEEK,
    GEMINI,
    GROQ,
    MISTRAL,
    OLLAMA,
    QUESTION,
    body_for,
    model_at,
)
from tests.agent_worker.providers.test_own_apis import THINKING_ON, play

ELSEWHERE = "http://127.0.0.1:9100/v1"
PARAMS = {"stop": ["END", "\n"], "seed": 7, "reasoning_effort": "high", "parallel_tool_calls": False}
BEGUN = "It is a long story, and it begins on the night when the clock "

every_api = pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])


@pytest.fixture
async def server(api):
    async with (ScriptedModel if api == "chat" else ScriptedApis)() as server:
        yield server
    assert not server.refused


def bodies(server):
    return server.bodies if isinstance(server, ScriptedApis) else [each.body for each in server.requests]


def image(data):
    return Attachment(uuid4(), media_type="image/png", data=data)


@pytest.mark.parametrize(
    ("api", "sent"),
    [
        ("chat", PARAMS),
        ("responses", {"reasoning": {"effort": "high"}, "parallel_tool_calls": False}),
        (
            "anthropic",
            {
                "stop_sequences": ["END"],
                "output_config": {"effort": "high"},
                "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
            },
        ),
    ],
)
async def test_each_api_gets_the_params_that_it_has(server, api, sent):
    await play(server, api, "ok", params=PARAMS)
    [body] = bodies(server)
    assert {name: body.get(name) for name in sent} == sent


@pytest.mark.parametrize("api", ["anthropic"])
@pytest.mark.parametrize(
    ("model", "params", "sent"),
    [
        ({"id": "claude-sonnet-4-6"}, {"temperature": 0.2, "top_p": 0.5}, {"temperature": 0.2}),
        ({"id": "claude-sonnet-4-20250514"}, {"temperature": 1.5}, {"temperature": 1}),
        ({}, {"top_p": 0.5}, {"top_p": 0.5}),
        ({"id": "claude-opus-4-7"}, {"temperature": 0.2}, {}),
        ({"extra_body": THINKING_ON}, {"temperature": 0.2}, {}),
    ],
)
async def test_claude_gets_the_sampling_params_that_it_takes(server, api, model, params, sent):
    await play(server, api, "ok", settings=model, params=params)
    assert {name: value for name, value in server.bodies[0].items() if name in params} == sent


def test_gemini_gets_no_penalty_of_zero_and_mistral_its_own_name_for_the_seed():
    params = {"frequency_penalty": 0, "presence_penalty": 0, "seed": 0}
    assert params.keys() & body_for([QUESTION], model_at(GEMINI), params=params).keys() == {"seed"}
    assert body_for([QUESTION], model_at(MISTRAL), params=params)["random_seed"] == 0


@every_api
async def test_a_param_that_the_model_refuses_is_left_out(server, api):
    server.script(Refuse(400, "Unsupported parameter: 'effort'"), Refuse(400, "`temperature` is deprecated"))
    asked = await play(server, api, "ok", params={"reasoning_effort": "low", "temperature": 0.5})
    sent = [("effort" in json.dumps(body), "temperature" in body) for body in bodies(server)]
    assert (asked.message.text, sent) == ("ok", [(True, True), (False, True), (False, False)])


@every_api
async def test_an_answer_ends_at_a_stop_sequence_that_the_provider_ignores(server, api):
    steps = [Think("\nUser: hm"), "One\nUs", "ed two\nU", "ser", ": three", Call("current_time")]
    asked = await play(server, api, steps, params={"stop": ["\nUser:"]})
    assert (asked.message.reasoning, asked.message.text) == ("\nUser: hm", "One\nUsed two")
    assert (asked.error, asked.reply.finish_reason, asked.reply.tool_calls) == (None, "stop", [])

    assert (await play(server, api, "One\nUs", params={"stop": ["\nUser:"]})).message.text == "One\nUs"


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("abc", max_size=4)), st.lists(st.text("abc", min_size=1, max_size=4), max_size=3))
def test_where_an_answer_stops_does_not_depend_on_its_deltas(pieces, sequences):
    def read(texts):
        stops = StopSequences(sequences)
        deltas = [delta for text in texts for delta in stops.filter([AnswerDelta(text)])]
        return "".join(delta.text for delta in deltas + stops.filter([], is_last=True))

    answer = read(pieces)
    assert answer == read(["".join(pieces)])
    assert not any(each in answer for each in sequences)


@every_api
async def test_only_one_call_is_made_if_parallel_calls_are_off(server, api):
    asked = await play(server, api, [Call("a"), Call("b", "{")], params={"parallel_tool_calls": False})
    assert ([call.function for call in asked.reply.tool_calls], asked.reply.broken_calls) == (["a"], {})


@pytest.mark.parametrize(
    ("api", "any_tool", "named"),
    [
        ("chat", "required", {"type": "function", "function": {"name": "current_time"}}),
        ("responses", "required", {"type": "function", "name": "current_time"}),
        ("anthropic", {"type": "any"}, {"type": "tool", "name": "current_time"}),
    ],
)
async def test_a_required_call_is_the_providers_tool_choice(server, api, any_tool, named):
    model = {"extra_body": THINKING_ON} if api == "anthropic" else {}
    for name in ("", "current_time"):
        await play(server, api, Call("current_time"), settings=model, must_call_tool=True, required_tool=name)
    assert [body["tool_choice"] for body in bodies(server)] == [any_tool, named]


@every_api
async def test_a_call_that_cannot_be_forced_is_asked_for(server, api):
    server.script(Refuse(400, 'tool_choice: type "tool" and "any" are not supported for this model.'))
    await play(server, api, Call("current_time"), must_call_tool=True, required_tool=current_time.name)
    for body in (bodies(server)[1], body_for([QUESTION], model_at(OLLAMA), must_call_tool=True)):
        assert ("tool_choice" in body, "You must call" in json.dumps(body)) == (False, True)


@pytest.mark.parametrize(
    ("api", "model"),
    [
        ("chat", {}),
        ("chat", {"prefill": "assistant", "starts_in_thought": True}),
        ("responses", {}),
        ("anthropic", {"id": "claude-sonnet-4-6"}),
        ("anthropic", {"id": "claude-haiku-4-5", "extra_body": THINKING_ON}),
    ],
)
async def test_without_a_prefill_the_model_is_told_to_continue(server, api, model):
    await play(server, api, "struck.", settings=model, prefill=BEGUN)
    [body] = bodies(server)
    begun, instruction = (body.get("input") or body["messages"])[-2:]
    assert (begun["role"], instruction["role"]) == ("assistant", "user")
    assert BEGUN in str(begun)
    assert "on the night when the clock" in str(instruction)


@pytest.mark.parametrize("api", ["anthropic"])
async def test_an_older_claude_continues_a_prefill(server, api):
    asked = await play(server, api, " struck.", settings={"id": "claude-haiku-4-5-20251001"}, prefill=BEGUN)
    last = server.bodies[0]["messages"][-1]
    assert (last["role"], last["content"][0]["text"]) == ("assistant", BEGUN.rstrip())
    assert asked.message.text == " struck."


@pytest.mark.parametrize("api", ["anthropic"])
async def test_a_prefill_that_is_refused_becomes_an_instruction(server, api):
    await play(server, api, "struck.", settings={"prefill": "assistant"}, prefill=BEGUN)
    assert [body["messages"][-1]["role"] for body in server.bodies] == ["assistant", "user"]
    assert "prefill" in server.refused.pop()


@pytest.mark.parametrize(
    ("url", "prefill", "on_message", "on_body"),
    [
        (ELSEWHERE, "assistant", {}, {}),
        (ELSEWHERE, "continue_final_message", {}, {"continue_final_message": True}),
        (MISTRAL, None, {"prefix": True}, {}),
        (f"{DEEPSEEK}/beta", None, {"prefix": True, "reasoning_content": ""}, {}),
    ],
)
def test_a_prefill_is_sent_in_the_servers_own_form(url, prefill, on_message, on_body):
    body = body_for([QUESTION], model_at(url, prefill=prefill), prefill=BEGUN)
    assert body["messages"][-1] == {"role": "assistant", "content": BEGUN} | on_message
    assert body.get("continue_final_message") == on_body.get("continue_final_message")
    assert body.get("add_generation_prompt", True) == (not on_body)


def round_with_an_image():
    calls = Message("assistant", [ToolCall("a", "screenshot", {}), ToolCall("b", "current_time", {})])
    results = [[ToolResult("Taken.", call_id="a"), image(b"screen")], [ToolResult("noon", call_id="b")]]
    return [calls, *(Message("tool", parts) for parts in results)]


@every_api
async def test_an_image_in_a_result_reaches_the_model(server, api):
    history = round_with_an_image()
    await play(server, api, "ok", *history)
    await play(server, api, "ok", *history, QUESTION)
    await play(server, api, "ok", *history, tools=())

    shown = image(b"screen").base64()
    assert [json.dumps(body).count(shown) for body in bodies(server)] == [1, 1, 1]
    body = bodies(server)[0]
    [holder] = [each for each in body.get("input") or body["messages"] if shown in json.dumps(each)]
    if api == "chat":
        assert (holder, holder["role"]) == (body["messages"][-1], "user")
    else:
        assert "Taken." in json.dumps(holder)


@pytest.mark.parametrize(("url", "limit", "shown"), [(MISTRAL, None, 8), (GROQ, None, 5), (ELSEWHERE, 2, 2)])
def test_the_oldest_images_beyond_the_limit_are_left_out(url, limit, shown):
    images = [image(f"picture {number}".encode()) for number in range(9)]
    history = [QUESTION, *round_with_an_image(), Message("user", [Text("And these?"), *images])]

    body = body_for(history, model_at(url, max_images=limit))

    text = json.dumps(body)
    assert [each.base64() in text for each in images] == [False] * (9 - shown) + [True] * shown
    assert (text.count("data:image"), text.count("You cannot see the first")) == (shown, 2)
    assert fault_in_history(body) is None
    assert len(history[-1].attachments) == 9
