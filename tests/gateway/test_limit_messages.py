"""An error's text is for the end user. The name of the setting behind it is in a field of its own."""

import asyncio

from anabranch.testing.steps import Call, Refuse
from tests.support.client import Client, token_for


def setting_of(error):
    assert not any(prefix in error["message"] for prefix in ("ANABRANCH_", "OPENAI_")), error
    return error["setting"]


async def refused(user, path="/v1/turns", **body):
    response = await user.request("POST", path, json=body)
    assert response.is_error, response.text
    return setting_of(response.json()["error"])


async def failed(user, turn):
    """The setting, which the last event, the turn and its stored answer must agree on."""
    stored = (await user.get(f"/v1/turns/{turn.turn_id}"))["error"]
    (name,) = {setting_of(e) for e in (turn.last, stored, (await user.messages(turn.chat_id))[-1]["error"])}
    return name


async def test_a_refused_request_names_its_setting_in_a_field(new_stack):
    sizes = {"max_message_bytes": 10, "max_metadata_bytes": 20, "max_body_bytes": 500, "max_json_values": 30}
    counts = {
        "max_json_depth": 4,
        "max_imported_messages": 1,
        "user_live_turns": 1,
        "user_turns_per_minute": 2,
    }
    stack = await new_stack(workers=0, system_prompt="Be brief.", **sizes, **counts)
    user = stack.user()
    assert await refused(user, message="x" * 11) == "ANABRANCH_MAX_MESSAGE_BYTES"
    assert await refused(user, message="x", metadata={"a": "x" * 20}) == "ANABRANCH_MAX_METADATA_BYTES"
    assert await refused(user, message="x" * 500) == "ANABRANCH_MAX_BODY_BYTES"
    assert await refused(user, message=[0] * 31) == "ANABRANCH_MAX_JSON_VALUES"
    assert await refused(user, message=[[[[]]]]) == "ANABRANCH_MAX_JSON_DEPTH"
    assert await refused(user, "/v1/chats", system="Be long.") == "ANABRANCH_SYSTEM_PROMPT"
    question = {"role": "user", "parts": [{"type": "text", "text": "x"}]}
    earlier = [question, question | {"role": "assistant"}, question]
    response = await user.request(
        "POST", "/api/chat", json={"messages": [{"role": "user", "content": "x" * 11}]}
    )
    assert '"setting":"ANABRANCH_MAX_MESSAGE_BYTES"' in response.text
    assert response.text.count("ANABRANCH_") == 1
    await stack.add_gateway(max_json_depth=64, max_json_values=100)
    roomy = user.at(stack.gateways[-1].url)
    assert await refused(roomy, "/api/ai-sdk", messages=earlier) == "ANABRANCH_MAX_IMPORTED_MESSAGES"

    turn = await user.post("/v1/turns", message="x", stream=False)
    assert await refused(user, message="x") == "ANABRANCH_USER_LIVE_TURNS"
    await user.abort(turn["id"])
    await user.post("/v1/turns", message="x", stream=False)
    assert await refused(user, message="x") == "ANABRANCH_USER_TURNS_PER_MINUTE"

    await stack.add_gateway(jwt_secret=None)
    stranger = Client(stack.http, stack.gateways[-1].url, "ada", token_for("ada"))
    assert await refused(stranger, message="x") == "ANABRANCH_JWT_SECRET"


async def test_a_failed_turn_names_its_setting_in_a_field(new_stack, model):
    stack = await new_stack(user_tokens_per_day=1, model_silence_seconds=0.3, model_retries=0)
    model.script([Call("current_time")], Refuse(401, "no"), [asyncio.Event()])
    spender = stack.user()
    assert await failed(spender, await spender.ask("x")) == "ANABRANCH_USER_TOKENS_PER_DAY"
    assert await refused(spender, message="x") == "ANABRANCH_USER_TOKENS_PER_DAY"
    for setting in "OPENAI_API_KEY", "ANABRANCH_MODEL_SILENCE_SECONDS":
        user = stack.user()
        assert await failed(user, await user.ask("x")) == setting


async def test_a_turn_that_runs_out_of_time_names_its_setting_in_a_field(new_stack, model):
    stack = await new_stack(workers=0, queue_seconds=0.1, lease_seconds=1)
    user = stack.user()
    assert await failed(user, await user.ask("x")) == "ANABRANCH_QUEUE_SECONDS"
    user = (await new_stack(turn_seconds=0.5)).user()
    model.script([asyncio.Event()])
    assert await failed(user, await user.ask("x")) == "ANABRANCH_TURN_SECONDS"
