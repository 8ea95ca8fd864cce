import asyncio

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel

from anabranch.testing.steps import Call, Finish, Refuse, Think
from tests.gateway.protocols.clients import WEATHER, read_in_python, said, sdk_for
from tests.support.attachments import data_url, image, images_in
from tests.support.stack import sent
from tests.support.waiting import eventually

TOOLS = [{"type": "function", "function": WEATHER}]
HI = [said("user", "hi")]


async def complete(sdk, messages, model="scripted", **options):
    raw = await sdk.chat.completions.with_raw_response.create(model=model, messages=messages, **options)
    return ChatCompletion.model_validate_json(raw.text)


def chat_of(completion):
    return completion.anabranch["chat_id"]


def called(call_id, name="weather"):
    function = {"name": name, "arguments": "{}"}
    return said("assistant", None, tool_calls=[{"id": call_id, "type": "function", "function": function}])


async def test_the_list_has_the_models_and_the_callers_agents(sdk):
    assert [each.id async for each in sdk.models.list()] == ["scripted", "default", "reader"]


async def test_an_answer_is_streamed_and_our_own_tools_run_unseen(user, model, read):
    await user.call("PUT", "/v1/notes/a.md", content="Otters.")
    model.script(["Let me see.", Call("read_note", {"path": "a.md"})], ["Ott", "ers."])

    reading = await read(user, "chat", model="reader", messages=HI, stream_options={"include_usage": True})

    [choice] = reading.final["choices"]
    assert reading.text == choice["message"]["content"] == "Let me see.\n\nOtters."
    assert (choice["finish_reason"], choice["message"].get("tool_calls")) == ("stop", None)
    assert reading.final["usage"]["total_tokens"] == sum(
        each.usage["total_tokens"] for each in model.requests
    )
    assert [tool["function"]["name"] for tool in model.requests[0].body["tools"]] == ["read_note"]


async def test_reasoning_sources_and_a_cut_answer_are_told_streamed_or_not(user, sdk, model):
    await user.call("PUT", "/v1/notes/a.md", content="Otters.")
    model.script(*[Call("read_note", {"path": "a.md"}), [Think("Hm."), "Ott", Finish("length")]] * 2)

    whole = await complete(sdk, HI, max_completion_tokens=7, temperature=0)
    stream = await sdk.chat.completions.create(model="scripted", messages=HI, stream=True)
    chunks = [ChatCompletionChunk.model_validate(each.to_dict()) async for each in stream]

    assert (whole.choices[0].message.reasoning_content, whole.choices[0].finish_reason) == ("Hm.", "length")
    deltas = [each.choices[0].delta.to_dict() for each in chunks[1:]]
    assert deltas == [{"reasoning_content": "Hm."}, {"content": "Ott"}, {}]
    assert chunks[-1].choices[0].finish_reason == "length"
    assert whole.anabranch["sources"][0]["path"] == chunks[-1].anabranch["sources"][0]["path"] == "a.md"
    assert {7, 0} <= {value for value in model.requests[0].body.values() if type(value) in (int, float)}


async def test_a_clients_tool_makes_one_turn_of_two_requests(user, model, read):
    model.script(["One moment.", Call("weather", {"city": "Oslo"}), Call("current_time")], "It rains.")

    first = await read(user, "chat", model="scripted", messages=HI, tools=TOOLS)
    [choice] = first.final["choices"]
    [call] = choice["message"]["tool_calls"]
    history = [*HI, choice["message"], said("tool", "rain", tool_call_id=call["id"])]
    second = await read(user, "chat", model="scripted", messages=history, tools=TOOLS)
    history += [second.final["choices"][0]["message"], said("user", "thanks")]
    await read(user, "chat", model="scripted", messages=history)

    assert (choice["finish_reason"], call["function"]["arguments"]) == ("tool_calls", '{"city":"Oslo"}')
    assert (first.text, second.text) == ("One moment.", "It rains.")
    assert ("tool", "rain") in sent(model.requests[1])
    [chat] = (await user.get("/v1/chats"))["items"]
    assert len({each["turn_id"] for each in await user.messages(chat["id"])} - {None}) == 2


async def test_a_call_that_needs_an_approval_is_not_run(user, sdk, model):
    model.script(Call("write_note", {"path": "a.md", "content": "x"}), "I may not.")

    assert (await complete(sdk, HI)).choices[0].message.content == "I may not."
    assert "cannot ask" in sent(model.requests[1])[-1][1]
    assert (await user.get("/v1/notes"))["items"] == []


async def test_a_failure_in_mid_answer_is_raised(user, model, read):
    model.script(
        ["Half", go_on := asyncio.Event(), Refuse(400, "No.", "invalid_request")], *[Refuse(400, "No.")] * 3
    )

    reading = read(user, "chat", model="scripted", messages=HI)
    await reading.has_text.wait()
    go_on.set()

    assert (await reading).final is None
    assert reading.error.startswith("model_")


async def test_a_failure_of_a_whole_answer_is_an_error_that_is_not_sent_again(user, sdk, model):
    model.script(Refuse(400, "No."))

    with pytest.raises(openai.InternalServerError) as raised:
        await complete(sdk.with_options(max_retries=2), HI)

    assert (raised.value.status_code, raised.value.type, len(model.requests)) == (502, "server_error", 1)


async def test_a_stop_aborts_the_turn(stack, user, model, read):
    model.script(["Half", asyncio.Event()])

    await read(user, "chat", stop=True, model="scripted", messages=HI)

    await eventually(
        lambda: stack.sql.fetchval("SELECT status = 'aborted' FROM turns WHERE user_id = $1", user.id)
    )


async def test_hanging_up_on_a_whole_answer_aborts_the_turn(stack, user, sdk, model):
    model.script(["Half", asyncio.Event()])
    asking = asyncio.create_task(complete(sdk, HI))
    await eventually(lambda: model.requests)

    asking.cancel()

    await eventually(
        lambda: stack.sql.fetchval("SELECT status = 'aborted' FROM turns WHERE user_id = $1", user.id)
    )


async def test_a_history_goes_on_in_its_chat_and_a_change_is_a_version(user, sdk, model):
    first = await complete(sdk, [said("system", "It is noon."), *HI])
    history = [said("developer", "It is night."), *HI, said("assistant", " echo: hi\n")]

    later = [await complete(sdk, [*history, said("user", text)]) for text in ("more", "more", "other")]

    assert {chat_of(each) for each in later} == {chat_of(first)}
    question, answer = (await user.messages(chat_of(first)))[-2:]
    assert (question["version"]["count"], answer["content"]) == (2, "echo: other")
    earlier = (await user.get(f"/v1/turns/{later[1].anabranch['turn_id']}"))["result"]["message_id"]
    assert len((await user.get(f"/v1/messages/{earlier}/versions"))["items"]) == 2
    assert sent(model.requests[-1]) == [("user", "hi"), ("assistant", "echo: hi"), ("user", "other")]
    system = model.requests[-1].body["messages"][0]["content"]
    assert (system.startswith("You are"), "night" in system, "noon" in system) == (True, True, False)


async def test_a_history_that_we_did_not_give_this_user_starts_a_chat(user, new_user, sdk, model):
    first = await complete(sdk, HI)
    ours, changed = (
        [*HI, said("assistant", text), said("user", "more")] for text in ("echo: hi", "Go away.")
    )

    others = [await complete(sdk_for(new_user()), ours), await complete(sdk, changed)]
    assert sent(model.requests[-1]) == [(each["role"], each["content"]) for each in changed]
    await user.delete(f"/v1/chats/{chat_of(first)}")
    others.append(await complete(sdk, ours))

    assert len({chat_of(each) for each in [first, *others]}) == 4


async def test_what_follows_our_last_answer_is_stored_as_a_branch(user, sdk, model):
    first = await complete(sdk, HI)
    texts = ["hi", "echo: hi", "more", "A stopped ans", "go on"]
    history = [said(("user", "assistant")[place % 2], text) for place, text in enumerate(texts)]

    for _ in range(2):
        assert chat_of(await complete(sdk, history)) == chat_of(first)

    assert [text for _, text in sent(model.requests[-1])] == texts
    assert [each["version"]["count"] for each in await user.messages(chat_of(first))][-4:] == [1, 1, 1, 2]


async def test_two_requests_from_one_history_do_not_stop_each_other(user, sdk, model):
    await complete(sdk, HI)
    history = [*HI, said("assistant", "echo: hi")]
    model.script(["Slow", go_on := asyncio.Event(), " answer"])
    slow = read_in_python(user, "chat", model="scripted", messages=[*history, said("user", "one")])
    await slow.has_text.wait()

    await complete(sdk, [*history, said("user", "two")])
    go_on.set()

    assert (await slow).text == "Slow answer"
    assert sent(model.requests[-1]) == [("user", "hi"), ("assistant", "echo: hi"), ("user", "two")]


async def test_a_foreign_history_keeps_its_greeting_calls_and_results(user, sdk, model):
    history = [said("assistant", "Welcome."), *HI, called("a"), said("tool", "sun", tool_call_id="a")]
    history += [said("assistant", "Sunny."), said("user", "And now?")]
    # More rounds than a turn may make.
    for number in range(14):
        history += [called(f"b{number}"), said("tool", "rain", tool_call_id=f"b{number}")]
    model.script("Wet.")

    reading = await read_in_python(user, "chat", model="scripted", messages=history, tools=TOOLS)

    assert reading.text == "Wet."
    assert sent(model.requests[0])[1:] == [(each["role"], each["content"]) for each in history]


async def test_a_client_may_call_its_tools_more_often_than_a_turn_has_rounds(sdk, model):
    model.respond = lambda body: Call("weather")
    history, turn_ids = [*HI], set()

    for _ in range(14):
        completion = await complete(sdk, history, tools=TOOLS)
        [call] = completion.choices[0].message.tool_calls
        history += [called(call.id), said("tool", "rain", tool_call_id=call.id)]
        turn_ids.add(completion.anabranch["turn_id"])

    assert len(turn_ids) == 1


async def test_a_clients_handoff_is_its_own_and_never_one_of_ours(user, sdk, model):
    name = "transfer_to_private"
    tools = [{"type": "function", "function": {"name": name}}]
    history = [*HI, called("a", name), said("tool", "done", tool_call_id="a")]
    model.respond = lambda body: Call(body["tools"][-1]["function"]["name"])

    completion = await complete(sdk, history, tools=tools)

    assert completion.choices[0].message.tool_calls[0].function.name == name
    assert {each["agent"] for each in (await user.messages(chat_of(completion)))[1:]} == {"default"}


async def test_a_result_for_another_agent_is_answered_by_that_agent(user, sdk, model):
    model.script(Call("weather", id="a"), "Wet.")
    first = await complete(sdk, HI, tools=TOOLS)

    second = await complete(sdk, [*HI, called("a"), said("tool", "rain", tool_call_id="a")], "reader")

    answer = (await user.messages(chat_of(second)))[-1]
    assert (answer["content"], answer["agent"]) == ("Wet.", "reader")
    assert second.anabranch["turn_id"] != first.anabranch["turn_id"]


async def test_an_answer_that_came_with_a_history_is_one_version(user, sdk):
    answer = [called("a"), said("tool", "sun", tool_call_id="a"), said("assistant", "Sunny.")]

    completion = await complete(sdk, [*HI, *answer, said("user", "And now?")])

    sessions = [each["session_id"] for each in await user.messages(chat_of(completion))]
    assert [sessions.count(each) for each in sessions] == [1, 3, 3, 3, 1, 1]


async def test_a_result_that_is_sent_again_or_changed_gets_a_new_answer(sdk, model):
    model.script(Call("weather", id="a"), "Wet.", "Dry.", "Still dry.")
    await complete(sdk, HI, tools=TOOLS)
    rain, sun = ([*HI, called("a"), said("tool", result, tool_call_id="a")] for result in ("rain", "sun"))
    await complete(sdk, rain, tools=TOOLS)

    again = await complete(sdk, sun, tools=TOOLS)
    await complete(sdk, [*sun, said("assistant", "Wet."), said("user", "Sure?")], tools=TOOLS)

    assert again.choices[0].message.content == "Dry."
    assert [dict(sent(each))["tool"] for each in model.requests[1:]] == ["rain", "sun", "sun"]


async def test_an_image_reaches_the_model_and_its_chat_goes_on(sdk, model):
    parts = [
        {"type": "text", "text": "This?"},
        {"type": "image_url", "image_url": {"url": data_url(image())}},
    ]
    model.script("Red.", "Yes.")

    first = await complete(sdk, [said("user", parts)])
    second = await complete(sdk, [said("user", parts), said("assistant", "Red."), said("user", "Sure?")])

    assert chat_of(first) == chat_of(second)
    assert [[each.size for each in images_in(request)] for request in model.requests] == [[(40, 30)]] * 2


async def test_a_structured_answer_is_sent_only_once_it_fits(sdk, model):
    class River(BaseModel):
        name: str

    model.script('{"name": 1}', '```json\n{"name": "Nile"}\n```')

    async with sdk.chat.completions.stream(model="scripted", messages=HI, response_format=River) as stream:
        first = await stream.get_final_completion()
    message = first.choices[0].message
    second = await complete(sdk, [*HI, said("assistant", message.content), said("user", "more")])

    assert (message.parsed, chat_of(second)) == (River(name="Nile"), chat_of(first))


async def test_tool_choice_decides_what_the_model_is_offered(sdk, model):
    tools = [*TOOLS, {"type": "function", "function": {"name": "tide"}}]

    for choice in ("none", {"type": "function", "function": {"name": "tide"}}):
        await complete(sdk, HI, "reader", tools=tools, tool_choice=choice)

    offered = [[tool["function"]["name"] for tool in each.body.get("tools", ())] for each in model.requests]
    assert offered == [[], ["read_note", "tide"]]


@pytest.mark.parametrize(
    ("change", "status", "code", "param"),
    [
        ({"n": 2}, 400, "unsupported_parameter", "n"),
        ({"logprobs": True}, 400, "unsupported_parameter", "logprobs"),
        ({"stop": ["x"] * 17}, 400, "invalid_request", "params.stop"),
        ({"temperature": 9}, 400, "invalid_request", "temperature"),
        ({"tools": TOOLS * 2}, 400, "invalid_request", "tools"),
        ({"tool_choice": "required"}, 400, "invalid_request", "tool_choice"),
        ({"model": "private"}, 404, "model_not_found", "model"),
        ({"messages": [said("assistant", "Well")]}, 400, "no_question", None),
        ({"messages": [*HI, called("a"), *HI]}, 400, "unanswered_call", None),
        ({"messages": [*HI, said("tool", "x", tool_call_id="a")]}, 400, "unknown_call", None),
        ({"extra_body": {"agent": "private"}}, 404, "not_found", None),
        ({"extra_body": {"timezone": "Mars"}}, 400, "invalid_request", "timezone"),
        ({"extra_headers": {"Authorization": "Bearer wrong"}}, 401, "invalid_key", None),
    ],
)
async def test_a_refusal_has_openais_shape_and_stores_nothing(user, sdk, change, status, code, param):
    with pytest.raises(openai.APIStatusError) as raised:
        await complete(sdk, **{"messages": HI, "n": 1} | change)

    assert (raised.value.status_code, raised.value.code, raised.value.param) == (status, code, param)
    assert raised.value.type.endswith("_error")
    assert (await user.get("/v1/chats"))["items"] == []


async def test_a_members_system_message_does_not_join_an_operators_prompt(new_stack, model):
    stack = await new_stack(system_prompt="Be brief.")

    for user in (stack.user(), stack.user(admin=True)):
        await user.post("/v1/chat/completions", messages=[said("system", "Ramble."), *HI])

    roles = [
        [m["role"] for m in each.body["messages"] if "Ramble." in m["content"]] for each in model.requests
    ]
    assert roles == [["user"], ["system"]]
