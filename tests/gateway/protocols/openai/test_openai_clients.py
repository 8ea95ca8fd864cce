"""What frameworks and front ends send to OpenAI's APIs, beyond the plain SDK."""

import json

import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from anabranch.testing.steps import Call, Finish
from tests.gateway.protocols.clients import TOOLS, WEATHER, WRITE, approval, output_for, said, traces_of
from tests.gateway.protocols.openai.test_chat_completions import HI, called, chat_of, complete
from tests.gateway.protocols.openai.test_responses import respond
from tests.support.attachments import data_url, image, images_in
from tests.support.stack import sent

CHAT_TOOLS = [{"type": "function", "function": WEATHER}]
RAIN = [called("a"), said("tool", "rain", tool_call_id="a")]
AGENTS_SDK = {"User-Agent": "Agents/Python 0.30.0"}


def offered(request):
    return [tool["function"]["name"] for tool in request.body.get("tools", ())]


async def live_turns(stack, user):
    query = "SELECT count(*) FROM turns WHERE user_id = $1 AND ended_at IS NULL"
    return await stack.sql.fetchval(query, user.id)


async def test_a_result_with_the_next_question_goes_on_in_one_chat(stack, user, sdk, model):
    model.script([Call("current_time"), Call("weather", id="a")], "Yes.")
    first = await complete(sdk, HI, tools=CHAT_TOOLS)

    second = await complete(sdk, history := [*HI, *RAIN, said("user", "Wet?")], tools=CHAT_TOOLS)
    third = await complete(sdk, [*history, said("assistant", "Yes."), said("user", "Thanks.")])

    assert chat_of(first) == chat_of(second) == chat_of(third)
    assert [role for role, _ in sent(model.requests[1])].count("tool") == 2
    assert ("tool", "rain") in sent(model.requests[1])
    assert await live_turns(stack, user) == 0


@pytest.mark.parametrize("by_id", [True, False])
async def test_an_output_with_the_next_question_makes_no_branch(stack, user, sdk, model, by_id):
    model.script(Call("weather", id="a"))
    first = await respond(sdk, HI, tools=TOOLS)
    earlier = [] if by_id else [*HI, first.output[0].to_dict()]
    named = {"previous_response_id": first.id} if by_id else {}

    second = await respond(sdk, [*earlier, output_for("a"), said("user", "Wet?")], tools=TOOLS, **named)

    assert (chat_of(second), await live_turns(stack, user)) == (chat_of(first), 0)
    assert {each["version"]["count"] for each in await user.messages(chat_of(first))} == {1}
    assert ("tool", "rain") in sent(model.requests[1])


async def test_a_result_for_another_agent_leaves_no_turn_waiting(stack, user, sdk, model):
    model.script(Call("weather", id="a"))
    first = await complete(sdk, HI, tools=CHAT_TOOLS)

    second = await complete(sdk, [*HI, *RAIN], "reader")

    assert (chat_of(second), await live_turns(stack, user)) == (chat_of(first), 0)


async def test_a_second_branch_leaves_the_first_ones_approval_pending(user, sdk, model):
    root = await respond(sdk, "hi")
    model.script(WRITE, "Other.", "Written.")
    asking = await respond(sdk, "Note it.", previous_response_id=root.id)

    await respond(sdk, "Something else.", previous_response_id=root.id)
    done = await respond(sdk, [approval(asking.output[0].id, approve=True)], previous_response_id=asking.id)

    assert (done.output_text, len((await user.get("/v1/notes"))["items"])) == ("Written.", 1)


async def test_nothing_stays_of_a_completion_that_is_not_stored(stack, sdk, model):
    model.script(Call("weather", id="a"))
    asked = [said("user", "samarkand")]

    await complete(sdk, asked, store=False, tools=CHAT_TOOLS)
    await complete(sdk, [*asked, *RAIN, said("user", "samarkand?")], store=False)

    assert await traces_of(stack, "samarkand") == []


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "weather"}}])
async def test_a_forced_call_reaches_the_provider_for_as_long_as_it_is_asked_for(sdk, model, choice):
    model.script(Call("weather", id="a"), Call("weather", id="b"))
    more = [called("b"), said("tool", "sun", tool_call_id="b")]

    await complete(sdk, HI, tools=CHAT_TOOLS, tool_choice=choice)
    await complete(sdk, [*HI, *RAIN], tools=CHAT_TOOLS, tool_choice=choice)
    await complete(sdk, [*HI, *RAIN, *more], tools=CHAT_TOOLS)

    assert [each.body.get("tool_choice", "auto") for each in model.requests] == [choice, choice, "auto"]


async def test_a_forced_call_lapses_at_a_native_resume(user, sdk, model):
    model.script(Call("weather", id="a"))
    turn_id = (await respond(sdk, "hi", tools=TOOLS, tool_choice="required")).anabranch["turn_id"]

    await user.post(f"/v1/turns/{turn_id}/resume", calls=[{"id": "a", "result": "rain"}])
    await user.get(f"/v1/turns/{turn_id}", wait=20)

    assert [each.body.get("tool_choice", "auto") for each in model.requests] == ["required", "auto"]


async def test_with_tool_choice_none_no_tool_is_offered_or_run(user, sdk, model):
    model.script(Call("current_time"), "A title", "A title")

    await complete(sdk, HI, tools=CHAT_TOOLS, tool_choice="none")
    await respond(sdk, "hi", tools=TOOLS, tool_choice="none", max_tool_calls=5)

    assert [offered(each) for each in model.requests] == [[], [], []]
    assert "not run" in sent(model.requests[1])[-1][1]


async def test_parameters_reach_the_provider(sdk, model):
    params = {"seed": 7, "reasoning_effort": "low", "parallel_tool_calls": False}

    await complete(sdk, HI, tools=CHAT_TOOLS, stop="\nUser:", **params)
    response = await respond(sdk, "hi", tools=TOOLS, reasoning={"effort": "high"}, parallel_tool_calls=False)

    first, second = (each.body for each in model.requests)
    assert {name: first.get(name) for name in [*params, "stop"]} == params | {"stop": ["\nUser:"]}
    assert (second.get("reasoning_effort"), second.get("parallel_tool_calls")) == ("high", False)
    assert response.reasoning.effort == "high"


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_history_that_ends_with_an_assistant_message_is_continued(user, sdk, model, read, api):
    model.script([" a time.", "\nThe end."])
    history = {"messages" if api == "chat" else "input": [*HI, said("assistant", "Once upon")]}

    reading = await read(user, api, model="scripted", **history)
    joined = [*HI, said("assistant", "Once upon a time.\nThe end."), said("user", "more")]
    later = await complete(sdk, joined)

    assert reading.text == " a time.\nThe end."
    assert [chat["id"] for chat in (await user.get("/v1/chats"))["items"]] == [chat_of(later)]
    assert sent(model.requests[-1]) == [(each["role"], each["content"]) for each in joined]


async def test_an_answer_of_ours_that_was_cut_short_is_continued_in_its_chat(sdk, model):
    model.script(["Once upon", Finish("length")], " a time.")
    first = await complete(sdk, HI)

    second = await complete(sdk, [*HI, said("assistant", "Once upon")])

    assert (second.choices[0].message.content, chat_of(second)) == (" a time.", chat_of(first))


@pytest.mark.parametrize("is_awaited", [True, False])
async def test_an_image_in_a_result_reaches_the_model(user, sdk, model, is_awaited):
    if is_awaited:
        model.script(Call("weather", id="a"))
        await complete(sdk, HI, tools=CHAT_TOOLS)
    model.script("Red.", "Yes.")
    parts = [{"type": "text", "text": "A map."}, {"type": "image_url", "image_url": data_url(image())}]
    history = [*HI, called("a"), said("tool", parts, tool_call_id="a")]

    await complete(sdk, history, tools=CHAT_TOOLS)
    await complete(sdk, [*history, said("assistant", "Red."), said("user", "Sure?")])

    for request in model.requests[-2:]:
        assert [each.size for each in images_in(request)] == [(40, 30)]
        assert dict(sent(request))["tool"].startswith("A map.")
    assert len((await user.get("/v1/chats"))["items"]) == 1


async def test_an_image_in_a_function_output_reaches_the_model(sdk, model):
    model.script(Call("weather", id="a"), "Red.")
    first = await respond(sdk, "hi", tools=TOOLS)
    output = output_for("a", [{"type": "input_image", "image_url": data_url(image())}])

    second = await respond(sdk, [output], previous_response_id=first.id)

    assert (second.output_text, len(images_in(model.requests[1]))) == ("Red.", 1)


async def test_a_clients_tool_with_the_name_of_ours_leaves_both_on_offer(user, sdk, model):
    tools = [{"type": "function", "name": "write_note", "description": "Theirs"}]
    model.script([Call("write_note", id="a"), Call("anabranch__write_note", WRITE.arguments)], "Done.")

    first = await respond(sdk, "hi", tools=tools)

    assert {"write_note", "anabranch__write_note"} <= set(offered(model.requests[0]))
    kinds = [(each.type, each.name) for each in first.output]
    assert kinds == [("function_call", "write_note"), ("mcp_approval_request", "write_note")]
    decisions = [output_for("a"), approval(first.output[1].id, approve=True)]
    await respond(sdk, decisions, tools=tools, previous_response_id=first.id)
    assert len((await user.get("/v1/notes"))["items"]) == 1


@pytest.mark.parametrize("by_reference", [False, True])
async def test_namespaces_and_custom_tools_are_the_clients_and_hosted_ones_are_left_out(
    sdk, model, by_reference
):
    grammar = {"type": "grammar", "syntax": "regex", "definition": "PATCH.+"}
    tools = [
        {"type": "namespace", "name": "maps", "description": "Maps.", "tools": TOOLS},
        {"type": "custom", "name": "apply_patch", "format": grammar},
        {"type": "web_search"},
    ]
    model.script([Call("maps__weather", id="a"), Call("apply_patch", {"input": "PATCH 1"}, id="b")], "Done.")

    stream = await sdk.responses.create(model="reader", input=HI, tools=tools, stream=True)
    events = [TypeAdapter(ResponseStreamEvent).validate_python(each.to_dict()) async for each in stream]
    first = events[-1].response
    function, custom = first.output
    calls = [{"type": "item_reference", "id": c.id} if by_reference else c.to_dict() for c in first.output]
    outputs = [output_for("a"), {"type": "custom_tool_call_output", "call_id": "b", "output": "ok"}]
    second = await sdk.responses.create(model="reader", input=[*HI, *calls, *outputs], tools=tools)

    assert offered(model.requests[0]) == ["read_note", "maps__weather", "apply_patch"]
    assert "PATCH.+" in json.dumps(model.requests[0].body["tools"])
    assert (function.type, function.namespace, function.name) == ("function_call", "maps", "weather")
    assert (custom.type, custom.name, custom.input) == ("custom_tool_call", "apply_patch", "PATCH 1")
    assert [each.type for each in first.tools] == ["namespace", "custom"]
    assert (second.output_text, second.anabranch["turn_id"]) == ("Done.", first.anabranch["turn_id"])


@pytest.mark.parametrize("labels", [[], ["another"]])
async def test_the_agents_sdk_is_not_asked_about_a_server_that_it_has_not_declared(
    stack, user, sdk, model, labels
):
    model.script(WRITE, "I may not.")
    tools = [{"type": "mcp", "server_label": label} for label in labels]

    response = await respond(sdk, "Note it.", tools=tools, extra_headers=AGENTS_SDK)

    assert ([each.type for each in response.output], await live_turns(stack, user)) == (["message"], 0)
    assert "cannot ask" in sent(model.requests[1])[-1][1]
    assert (await user.get("/v1/notes"))["items"] == []


async def test_the_agents_sdk_is_asked_about_a_server_that_it_has_declared(sdk, model):
    model.script(WRITE)
    tools = [{"type": "mcp", "server_label": "anabranch"}]

    [asked] = (await respond(sdk, "Note it.", tools=tools, extra_headers=AGENTS_SDK)).output

    assert (asked.type, asked.server_label) == ("mcp_approval_request", "anabranch")
