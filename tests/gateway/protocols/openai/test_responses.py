import asyncio
import json

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from anabranch.testing.steps import Call, Finish, Refuse, Think
from tests.gateway.protocols.clients import TOOLS, WRITE, approval, output_for, said, sdk_for, traces_of
from tests.support.attachments import data_url, image, images_in
from tests.support.stack import sent
from tests.support.waiting import eventually


async def respond(sdk, input, **options):
    raw = await sdk.responses.with_raw_response.create(model="scripted", input=input, **options)
    return Response.model_validate_json(raw.text)


async def test_text_is_streamed_and_stored_as_it_was_sent(user, sdk, model, read):
    model.script([Think("Hm."), "Let me see.", Call("current_time")], ["It is ", "noon."])

    reading = await read(user, "responses", model="scripted", input="When?", instructions="Be brief.")

    stored = await sdk.responses.retrieve(reading.final["id"])
    assert reading.text == stored.output_text == "Let me see.\n\nIt is noon."
    assert [each["id"] for each in reading.final["output"]] == [each.id for each in stored.output]
    assert (stored.status, stored.instructions, stored.output[0].summary[0].text) == (
        "completed",
        "Be brief.",
        "Hm.",
    )
    assert stored.usage.total_tokens == sum(each.usage["total_tokens"] for each in model.requests)


async def test_every_event_fits_the_sdks_types_and_is_numbered(sdk, model):
    model.script([Think("Hm."), "Well.", Call("weather"), WRITE])

    stream = await sdk.responses.create(model="scripted", input="hi", tools=TOOLS, stream=True)
    events = [TypeAdapter(ResponseStreamEvent).validate_python(each.to_dict()) async for each in stream]

    assert [each.sequence_number for each in events] == list(range(len(events)))
    output = events[-1].response.output
    assert [each.item for each in events if each.type == "response.output_item.done"] == output
    assert [each.type for each in output] == ["reasoning", "message", "function_call", "mcp_approval_request"]


async def test_a_function_call_is_answered_by_the_next_response(user, sdk, model, read):
    model.script(["One moment.", Call("weather", {"city": "Oslo"})], "It rains.")

    first = (await read(user, "responses", model="scripted", input="hi", tools=TOOLS)).final
    answer = [output_for(first["output"][-1]["call_id"])]
    second = await read(user, "responses", model="scripted", input=answer, previous_response_id=first["id"])

    assert (first["output"][-1]["arguments"], second.text) == ('{"city":"Oslo"}', "It rains.")
    assert second.final["anabranch"]["turn_id"] == first["anabranch"]["turn_id"]
    assert second.final["previous_response_id"] == first["id"] != second.final["id"]
    assert [each["usage"]["total_tokens"] for each in (first, second.final)] == [
        each.usage["total_tokens"] for each in model.requests
    ]
    assert (await read(user, "responses", response_id=first["id"])).text == "One moment."


@pytest.mark.parametrize("approve", [True, False])
async def test_a_call_runs_only_once_it_is_approved(user, model, read, approve):
    model.script(WRITE, "Done.")

    first = (await read(user, "responses", model="scripted", input="Note it.")).final
    [asked] = first["output"]
    assert (asked["name"], json.loads(asked["arguments"])) == (WRITE.name, WRITE.arguments)
    assert (await user.get("/v1/notes"))["items"] == []
    decision = [approval(asked["id"], approve=approve, reason="Not now.")]
    second, again = [
        await read(user, "responses", model="scripted", input=decision, previous_response_id=first["id"])
        for _ in range(2)
    ]

    assert (second.text, again.error) == ("Done.", "not_waiting")
    assert len((await user.get("/v1/notes"))["items"]) == approve
    assert ("Not now." in sent(model.requests[1])[-1][1]) != approve


async def test_a_previous_response_is_a_place_in_the_tree(user, sdk, model):
    first = await respond(sdk, [said("developer", "Rhyme."), said("user", "hi")], instructions="Shout.")

    for text in ("one", "two"):
        await respond(sdk, text, previous_response_id=first.id)

    assert sent(model.requests[-1]) == [("user", "hi"), ("assistant", "echo: hi"), ("user", "two")]
    system = model.requests[-1].body["messages"][0]["content"]
    assert ("Rhyme." in system, "Shout." in system) == (True, False)
    assert (await user.messages(first.anabranch["chat_id"]))[-2]["version"] == {"index": 2, "count": 2}


async def test_a_history_may_name_its_items_by_their_ids(new_user, sdk, model):
    model.script([Think("Hm."), "Well.", Call("current_time"), Call("weather", id="a")], "Wet.")
    history, responses = [], []

    for item in (said("user", "hi"), output_for("a"), said("user", "Sure?")):
        responses.append(await respond(sdk, history := [*history, item], tools=TOOLS))
        history += [{"type": "item_reference", "id": each.id} for each in responses[-1].output]

    assert [each.output_text for each in responses] == ["Well.", "Wet.", "echo: Sure?"]
    assert len({each.anabranch["chat_id"] for each in responses}) == 1
    for client, more in [(sdk_for(new_user()), []), (sdk, history[-1:])]:
        with pytest.raises(openai.BadRequestError, match="refers to an item"):
            await respond(client, [*history, *more, said("user", "more")])


async def test_another_output_for_the_same_call_makes_a_branch(sdk, model):
    model.script([Call("current_time"), Call("weather", id="a")], "Wet.", "Dry.", "Yes.")
    first = await respond(sdk, "hi", tools=TOOLS)

    inputs = [[output_for("a")], [output_for("a", "sun")], [output_for("a", "snow"), said("user", "Cold?")]]
    later = [await respond(sdk, each, tools=TOOLS, previous_response_id=first.id) for each in inputs]

    assert [each.output_text for each in later] == ["Wet.", "Dry.", "Yes."]
    assert {each.anabranch["chat_id"] for each in later} == {first.anabranch["chat_id"]}
    assert [dict(sent(each))["tool"] for each in model.requests[1:]] == ["rain", "sun", "snow"]


async def test_a_stream_in_the_background_is_resumed_after_any_event(sdk, model):
    model.script(["One ", go_on := asyncio.Event(), "two ", 0.05, "three."])
    events = []
    async with await sdk.responses.create(
        model="scripted", input="hi", background=True, stream=True
    ) as stream:
        async for event in stream:
            events.append(event)
            if event.type == "response.output_text.delta":
                break
    response_id = events[0].response.id
    assert (await sdk.responses.retrieve(response_id)).status == "in_progress"

    async def after(number):
        return [
            each
            async for each in await sdk.responses.retrieve(response_id, stream=True, starting_after=number)
        ]

    go_on.set()
    events += await after(events[-1].sequence_number)

    assert "".join(each.delta for each in events if each.type.endswith("delta")) == "One two three."
    for number in range(len(events)):
        assert await after(number) == events[number + 1 :]


async def test_the_stream_that_follows_a_call_and_the_one_that_ends_in_it_are_resumed(sdk, model):
    model.script(["A ", 0.05, "call.", Call("weather", id="a")], ["It ", 0.05, "rains."])
    options = {"input": "hi"}
    for _ in range(2):
        events = [
            each
            async for each in await sdk.responses.create(
                model="scripted", tools=TOOLS, stream=True, **options
            )
        ]
        response_id = events[0].response.id

        resumed = await sdk.responses.retrieve(response_id, stream=True, starting_after=4)

        assert [each async for each in resumed] == events[5:]
        options = {"input": [output_for("a")], "previous_response_id": response_id}


async def test_a_stream_whose_events_are_gone_is_not_resumed_in_the_middle(stack, user, sdk, read):
    response = await respond(sdk, "hi")
    [log] = await eventually(lambda: stack.redis.keys(f"*{response.anabranch['turn_id']}*log"))
    await stack.redis.delete(log)

    with pytest.raises(openai.APIError, match="no longer kept"):
        [each async for each in await sdk.responses.retrieve(response.id, stream=True, starting_after=4)]
    assert (await read(user, "responses", response_id=response.id)).text == "echo: hi"


async def test_a_response_in_the_background_is_cancelled(sdk, model):
    model.script(["Half", asyncio.Event()])
    response = await respond(sdk, "hi", background=True)
    await eventually(lambda: model.requests)
    with pytest.raises(openai.ConflictError):
        await respond(sdk, "more", previous_response_id=response.id)

    statuses = [(await sdk.responses.cancel(response.id)).status for _ in range(2)]

    assert [response.status, *statuses] == ["queued", "cancelled", "cancelled"]


async def test_a_stop_aborts_the_turn(stack, user, model, read):
    model.script(["Half", asyncio.Event()])

    await read(user, "responses", stop=True, model="scripted", input="hi")

    await eventually(
        lambda: stack.sql.fetchval("SELECT status = 'aborted' FROM turns WHERE user_id = $1", user.id)
    )


async def test_a_failure_is_raised(user, model, read):
    model.script(Refuse(400, "No."))

    reading = await read(user, "responses", model="scripted", input="hi")

    assert (reading.final, reading.error[:6]) == (None, "model_")


async def test_an_image_a_schema_and_a_cut_answer(sdk, model):
    class Colour(BaseModel):
        name: str

    model.script('{"name": "red"}', ["Cut", Finish("length")])
    picture = [said("user", [{"type": "input_image", "image_url": data_url(image())}])]

    parsed = await sdk.responses.parse(model="scripted", input=picture, text_format=Colour)
    cut = await respond(sdk, "hi")

    assert (parsed.output_parsed, len(images_in(model.requests[0]))) == (Colour(name="red"), 1)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")


async def test_nothing_stays_of_a_turn_that_is_not_stored(stack, user, sdk, model):
    model.script([Think("zanzibar"), Call("weather", id="a"), WRITE], "zanzibar")
    options = {"store": False, "tools": TOOLS, "instructions": "zanzibar"}
    file = {"type": "input_file", "filename": "zanzibar.txt", "file_data": data_url(b"x", "text/plain")}
    history = [said("user", [{"type": "input_text", "text": "zanzibar"}, file])]
    first = await respond(sdk, history, **options)
    assert "chat_messages" in await traces_of(stack, "zanzibar")

    history += [
        *(each.to_dict() for each in first.output),
        output_for("a"),
        approval(first.output[-1].id, approve=True),
    ]
    last = await respond(sdk, history, **options)

    assert (last.output_text, await traces_of(stack, "zanzibar")) == ("zanzibar", [])
    assert (await user.get("/v1/usage"))["items"][0]["calls"] == 2
    with pytest.raises(openai.NotFoundError):
        await sdk.responses.retrieve(last.id)


async def test_nothing_stays_of_one_that_follows_a_stored_turn_and_is_stopped(stack, user, sdk, model, read):
    first = await respond(sdk, "hi")
    model.script(["timbuktu", asyncio.Event()])

    await read(
        user,
        "responses",
        stop=True,
        model="scripted",
        input="timbuktu",
        store=False,
        previous_response_id=first.id,
    )

    async def is_gone():
        return not await traces_of(stack, "timbuktu")

    await eventually(is_gone)
    assert sent(model.requests[-1]) == [("user", "hi"), ("assistant", "echo: hi"), ("user", "timbuktu")]
    assert (await sdk.responses.retrieve(first.id)).output_text == "echo: hi"


@pytest.mark.parametrize(
    ("change", "code", "param"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_not_found", "previous_response_id"),
        ({"background": True, "store": False}, "invalid_request", "background"),
        ({"conversation": "c"}, "unsupported_parameter", "conversation"),
        ({"tools": [{"type": "funtion", "name": "a"}]}, "invalid_request", "tools.0"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "item_not_found", "input"),
        ({"input": []}, "no_question", None),
    ],
)
async def test_a_refusal_names_its_field(sdk, change, code, param):
    with pytest.raises(openai.BadRequestError) as raised:
        await respond(sdk, **{"input": "hi"} | change)

    assert (raised.value.code, raised.value.param) == (code, param)


async def test_a_turn_that_is_not_stored_counts_towards_the_rate_limit(new_stack):
    user = (await new_stack(user_turns_per_minute=1)).user()
    call = {"type": "function_call", "call_id": "a", "name": "weather"}
    body = {"input": [said("user", "hi"), call, output_for("a")], "store": False}

    await user.post("/v1/responses", **body)

    assert await user.refusal("POST", "/v1/responses", json=body) == (429, "rate_limit")


async def test_a_compacted_conversation_goes_on_from_its_summary_and_is_not_stored(stack, user, sdk, model):
    model.script("The word is slate. Ça va.")
    conversation = [said("developer", "Rhyme."), said("user", "Remember: slate."), said("assistant", "OK.")]

    compacted = await sdk.responses.compact(model="scripted", input=conversation)

    assert sent(model.requests[0])[:2] == [("user", "Remember: slate."), ("assistant", "OK.")]
    assert "tools" not in model.requests[0].body
    assert compacted.usage.total_tokens == model.requests[0].usage["total_tokens"]
    assert await traces_of(stack, "slate") == []
    await respond(
        sdk, [*(each.to_dict(warnings=False) for each in compacted.output), said("user", "Which word?")]
    )
    system, summary, _, question = [each["content"] for each in model.requests[1].body["messages"]]
    assert ("Rhyme." in system, summary.endswith("slate. Ça va."), question) == (True, True, "Which word?")


async def test_compacting_a_stored_response_leaves_its_chat_as_it_is(user, sdk, model):
    first = await respond(sdk, "hi")

    await sdk.responses.compact(model="scripted", previous_response_id=first.id)

    assert sent(model.requests[1])[:2] == [("user", "hi"), ("assistant", "echo: hi")]
    [chat] = (await user.get("/v1/chats"))["items"]
    assert len((await user.get(f"/v1/chats/{chat['id']}/messages"))["items"]) == 2


async def test_a_summary_that_was_cut_short_or_damaged_is_an_error(sdk, model):
    model.script(["The word", Finish("length")])
    with pytest.raises(openai.InternalServerError, match="did not finish"):
        await sdk.responses.compact(model="scripted", input="hi")
    with pytest.raises(openai.BadRequestError, match="must give a conversation"):
        await sdk.responses.compact(model="scripted")
    with pytest.raises(openai.BadRequestError, match="encrypted_content"):
        await respond(
            sdk, [{"type": "compaction", "encrypted_content": "gAAAAABpM0Yj/w=="}, said("user", "hi")]
        )


async def test_max_tool_calls_bounds_the_agents_own_calls(sdk, model):
    model.script(Call("current_time"), [Call("current_time"), Call("current_time")], "Noon.")

    response = await respond(sdk, "When?", max_tool_calls=2)

    results = [text for role, text in sent(model.requests[-1]) if role == "tool"]
    assert (response.max_tool_calls, ["not run" in each for each in results]) == (2, [False, False, True])
