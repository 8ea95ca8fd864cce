"""The Responses API over a WebSocket, through OpenAI's own client."""

import asyncio
import json

import pytest
from openai.types.responses import ResponsesServerEvent
from pydantic import TypeAdapter
from websockets import ConnectionClosed, InvalidStatus
from websockets.asyncio.client import connect

from anabranch.testing.steps import Call, Refuse
from tests.gateway.protocols.clients import TOOLS, WRITE, approval, output_for, sdk_for, traces_of
from tests.support.stack import sent
from tests.support.waiting import eventually

LAST = ("response.completed", "response.incomplete", "response.failed", "error")
EVENT = TypeAdapter(ResponsesServerEvent)


@pytest.fixture
async def socket(sdk):
    async with sdk.responses.connect() as socket:
        yield socket


def raw_socket(url, token):
    headers = {"Authorization": f"Bearer {token}"}
    return connect(f"{url.replace('http', 'ws')}/v1/responses", additional_headers=headers, proxy=None)


async def read_until(socket, *types):
    events = []
    while not events or events[-1].type not in types:
        events.append(await asyncio.wait_for(socket.recv(), 30))
        # The SDK's types allow only OpenAI's own codes in a response's `error`.
        if events[-1].type != "response.failed":
            EVENT.validate_python(events[-1].to_dict())
    return events


async def ask(socket, input, **options):
    await socket.response.create(model="scripted", input=input, **options)
    return (await read_until(socket, *LAST))[-1]


async def steered(socket, model, first_reply, **options):
    """Starts a response, and steers it while its model is still silent. Gives its last event."""
    model.script([go_on := asyncio.Event(), first_reply])
    await socket.response.create(model="scripted", input="Plan.", **options)
    [created] = await read_until(socket, "response.created")
    await socket.send(
        {"type": "response.steer", "previous_response_id": created.response.id, "input": "Be brief."}
    )
    await read_until(socket, "response.steer.accepted")
    go_on.set()
    return (await read_until(socket, *LAST))[-1]


async def test_responses_stream_one_after_another_and_are_stored(user, sdk, socket, model):
    model.script(["It is ", "noon."])
    await socket.response.create(model="scripted", input="When?")
    await socket.response.create(model="scripted", input="Queued")

    events, queued = await read_until(socket, *LAST), (await read_until(socket, *LAST))[-1].response
    first = events[-1].response
    third = (await ask(socket, "Sure?", previous_response_id=first.id)).response

    assert (
        "".join(each.delta for each in events if each.type == "response.output_text.delta") == "It is noon."
    )
    assert [each.sequence_number for each in events] == list(range(len(events)))
    assert (await sdk.responses.retrieve(first.id)).to_dict() == first.to_dict()
    assert queued.output_text == "echo: Queued"
    assert third.anabranch["chat_id"] == first.anabranch["chat_id"]


async def test_an_unstored_conversation_lives_on_its_connection_alone(stack, sdk, socket, model):
    model.script(Call("weather"), WRITE, "Noted.")
    options = {"store": False, "tools": TOOLS}

    first = (await ask(socket, "The word is cobalt.", **options)).response
    answer = [output_for(first.output[0].call_id)]
    second = (await ask(socket, answer, previous_response_id=first.id, **options)).response
    answer = [approval(second.output[0].id, approve=False)]
    third = (await ask(socket, answer, previous_response_id=second.id, **options)).response
    async with sdk.responses.connect() as other:
        elsewhere = await ask(other, "Which?", previous_response_id=third.id, **options)
    last = (await ask(socket, "Which?", previous_response_id=third.id, **options)).response

    assert (elsewhere.status, elsewhere.error.code) == (400, "previous_response_not_found")
    assert last.previous_response_id == third.id
    said = [text for _, text in sent(model.requests[-1])]
    assert (said[:3], said[-2:]) == (["The word is cobalt.", None, "rain"], ["Noted.", "Which?"])
    assert await traces_of(stack, "cobalt") == []


async def test_unstored_responses_keep_the_stored_conversation_that_they_began_from(socket, model):
    model.script("Noted.", "Fine.", WRITE, "Cobalt.")
    last = (await ask(socket, "The word is cobalt.")).response

    for text in ("Well?", "Write it."):
        last = (await ask(socket, text, previous_response_id=last.id, store=False)).response
    last = (
        await ask(
            socket, [approval(last.output[0].id, approve=True)], previous_response_id=last.id, store=False
        )
    ).response

    assert last.output_text == "Cobalt."
    said = [text for _, text in sent(model.requests[-1])]
    assert said[:5] == ["The word is cobalt.", "Noted.", "Well?", "Fine.", "Write it."]


async def test_messages_that_wait_are_answered_in_order_and_have_a_bound(socket, model):
    model.script([go_on := asyncio.Event(), "Done."])
    await socket.response.create(model="scripted", input="hi")
    await read_until(socket, "response.in_progress")
    for _ in range(9):
        await socket.send_raw("{")

    [overflow] = await read_until(socket, *LAST)
    go_on.set()

    ends = [(await read_until(socket, *LAST))[-1] for _ in range(9)]
    assert (overflow.error.code, ends[0].response.output_text) == ("too_many_requests", "Done.")
    assert {each.error.code for each in ends[1:]} == {"invalid_json"}


@pytest.mark.parametrize(
    "follow_up", [{"input": [output_for("nothing")], "store": False}, {"input": "Store it."}]
)
async def test_an_unstored_conversation_is_forgotten_once_a_continuation_is_refused(socket, follow_up):
    first = (await ask(socket, "hi", store=False)).response

    refused = await ask(socket, previous_response_id=first.id, **follow_up)
    again = await ask(socket, "hi", previous_response_id=first.id, store=False)

    assert (refused.type, again.error.code) == ("error", "previous_response_not_found")


async def test_bad_messages_and_a_failed_turn_each_end_with_one_event_and_cost_no_connection(
    user, socket, model
):
    for message in ("{", "[]", '{"type": "response.cancel"}', '{"type": "response.create"}'):
        await socket.send_raw(message)
        assert [each.status for each in await read_until(socket, *LAST)] == [400]
    assert (await ask(socket, "hi", background=True)).error.code == "unsupported_parameter"
    model.script(Refuse(400, "no"))
    assert (await ask(socket, "hi")).response.error.code == "model_refused"
    assert (await ask(socket, "again")).response.output_text == "echo: again"


async def test_closing_the_connection_aborts_its_turn(user, socket, model):
    model.script(["Once", asyncio.Event()])
    await socket.response.create(model="scripted", input="hi")
    turn_id = (await read_until(socket, "response.output_text.delta"))[0].response.anabranch["turn_id"]

    await socket.close()

    assert (await user.get(f"/v1/turns/{turn_id}", wait=20))["status"] == "aborted"


@pytest.mark.parametrize("store", [True, False])
async def test_a_steer_is_answered_by_a_successor_with_the_same_settings(socket, model, store):
    first = (await steered(socket, model, "A long plan.", store=store, instructions="Rhyme.")).response

    successor = (await read_until(socket, *LAST))[-1].response

    assert (successor.previous_response_id, successor.instructions) == (first.id, "Rhyme.")
    assert [text for _, text in sent(model.requests[-1])] == ["Plan.", "A long plan.", "Be brief."]


@pytest.mark.parametrize("store", [True, False])
async def test_a_steer_waits_for_the_outputs_of_function_calls(user, socket, model, store):
    first = (await steered(socket, model, Call("weather"), tools=TOOLS, store=store)).response

    [pending] = await read_until(socket, "response.steer.pending")
    answer = [output_for(each.call_id) for each in pending.required_input]
    successor = (await ask(socket, answer, previous_response_id=first.id, store=store)).response

    assert successor.output_text == "echo: Be brief."
    assert ("tool", "rain") in sent(model.requests[-1])
    assert len((await user.get("/v1/chats"))["items"]) == store
    assert (await user.request("GET", f"/v1/turns/{first.anabranch['turn_id']}")).is_success == store


@pytest.mark.parametrize("first_reply", [WRITE, Refuse(400, "no")])
async def test_a_steer_that_no_response_can_take_is_handed_back(socket, model, first_reply):
    await steered(socket, model, first_reply)

    [failed] = await read_until(socket, "response.steer.failed")

    assert (failed.error.code, failed.steer.input) == ("successor_creation_failed", "Be brief.")


async def test_a_wrong_steer_is_refused_with_its_input(socket):
    steer = {
        "type": "response.steer",
        "previous_response_id": (await ask(socket, "hi")).response.id,
        "input": "x",
    }
    for change, code in [
        ({"previous_response_id": "resp_1"}, "response_not_found"),
        ({"model": "m"}, "invalid_input"),
    ]:
        await socket.send_raw(json.dumps(steer | change))
        [failed] = await read_until(socket, "response.steer.failed")
        assert (failed.error.code, failed.steer.input) == (code, "x")


async def test_another_users_response_is_not_found(socket, new_user):
    theirs = await sdk_for(new_user()).responses.create(model="scripted", input="hi")

    assert (
        await ask(socket, "hi", previous_response_id=theirs.id)
    ).error.code == "previous_response_not_found"


async def test_a_connection_needs_a_token_and_keeps_to_the_limits(new_stack):
    user = (await new_stack(workers=0, user_live_turns=1, max_body_bytes=1000)).user()

    async def status_of(token):
        try:
            async with raw_socket(user.url, token):
                return 101
        except InvalidStatus as refusal:
            return refusal.response.status_code

    async def may_connect():
        return await status_of(user.token) == 101

    assert await status_of("wrong") == 401
    async with raw_socket(user.url, user.token) as first:
        assert await status_of(user.token) == 429
        await first.send("x" * 1001)
        with pytest.raises(ConnectionClosed, match="1009"):
            await first.recv()
    await eventually(may_connect)


async def test_a_gateway_that_shuts_down_closes_the_connection_and_leaves_the_turn_running(new_stack, model):
    stack = await new_stack(gateways=2)
    user = stack.user()
    model.script(["Once", go_on := asyncio.Event(), " upon."])
    async with raw_socket(stack.gateways[1].url, user.token) as socket:
        await socket.send(json.dumps({"type": "response.create", "input": "hi"}))
        turn_id = json.loads(await socket.recv())["response"]["anabranch"]["turn_id"]
        await stack.gateways[1].stop()
        await socket.wait_closed()
    go_on.set()

    turn = await user.get(f"/v1/turns/{turn_id}", wait=20)
    assert (socket.close_code, turn["status"], turn["result"]["answer"]) == (1012, "done", "Once upon.")
