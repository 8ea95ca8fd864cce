"""OpenAI's SDKs send a request again when its answer is lost. The tools must not run again."""

import asyncio

import httpx
import pytest

from anabranch.testing.steps import Call
from tests.gateway.protocols.clients import TOOLS, output_for, said
from tests.support.waiting import eventually

RETRY = {"X-Stainless-Retry-Count": "1"}
BODIES = {"/v1/chat/completions": {"messages": [said("user", "hi")]}, "/v1/responses": {"input": "hi"}}


def send(user, path, body=None, headers=None):
    headers = {"Authorization": f"Bearer {user.token}", **(headers or {})}
    return user.sdk_http.post(user.url + path, json=body or BODIES[path], headers=headers)


async def hang_up(stack, user, model, sending, model_calls):
    """Hangs up, as a proxy or the SDK does at its timeout, once the model has been called so often."""
    asking = asyncio.create_task(sending)
    await eventually(lambda: len(model.requests) == model_calls)
    asking.cancel()
    noticed = "SELECT bool_or(abort_requested_at IS NOT NULL) FROM turns WHERE user_id = $1"
    await eventually(lambda: stack.sql.fetchval(noticed, user.id))


@pytest.mark.parametrize("path", BODIES)
async def test_a_retry_is_refused_once_the_first_try_has_called_tools(stack, user, model, path):
    model.script(Call("current_time"), asyncio.Event())
    await hang_up(stack, user, model, send(user, path), 2)

    retry = await send(user, path, headers=RETRY)

    assert (retry.status_code, retry.headers.get("x-should-retry")) == (409, "false")
    assert (retry.json()["error"]["code"], len(model.requests)) == ("tools_already_ran", 2)
    assert (await send(user, path)).status_code == 200


async def test_a_retry_of_a_tools_output_is_refused_in_the_same_way(stack, user, sdk, model):
    model.script(Call("weather", id="a"), Call("current_time"), asyncio.Event())
    first = await sdk.responses.create(model="scripted", input="hi", tools=TOOLS)
    body = {"input": [output_for("a")], "previous_response_id": first.id}
    await hang_up(stack, user, model, send(user, "/v1/responses", body), 3)

    retry = await send(user, "/v1/responses", body, RETRY)

    assert (retry.status_code, len(model.requests)) == (409, 3)


async def test_a_retry_is_answered_anew_if_the_first_try_called_no_tool(stack, user, model):
    model.script(asyncio.Event(), "Hello.")
    await hang_up(stack, user, model, send(user, "/v1/chat/completions"), 1)

    retry = await send(user, "/v1/chat/completions", headers=RETRY)

    assert retry.json()["choices"][0]["message"]["content"] == "Hello."


async def test_a_retry_after_a_gateways_end_gets_the_first_tries_answer(new_stack, model):
    stack = await new_stack(gateways=2, drain_seconds=0.1)
    user, path = stack.user(), "/v1/chat/completions"
    user.sdk_http = stack.http
    model.script(Call("current_time"), [go_on := asyncio.Event(), "Noon."])
    first = asyncio.create_task(send(user, path))
    await eventually(lambda: len(model.requests) == 2)
    await stack.gateways[0].stop()
    with pytest.raises(httpx.TransportError):
        await first
    user.url = stack.gateways[1].url

    retry = asyncio.create_task(send(user, path, headers=RETRY))
    go_on.set()

    assert ((await retry).json()["choices"][0]["message"]["content"], len(model.requests)) == ("Noon.", 2)


async def test_a_retry_after_a_refusal_does_not_take_the_answer_of_an_equal_request(new_stack, model):
    stack = await new_stack(user_live_turns=1)
    user, path = stack.user(), "/v1/chat/completions"
    user.sdk_http = stack.http
    model.script(Call("current_time"), [go_on := asyncio.Event(), "One."], "Two.")
    first = asyncio.create_task(send(user, path))
    await eventually(lambda: len(model.requests) == 2)
    assert (await send(user, path)).status_code == 429
    go_on.set()
    await first

    retry = await send(user, path, headers=RETRY)

    assert retry.json()["choices"][0]["message"]["content"] == "Two."
