"""A turn from its request to its stored answer."""

import asyncio
import json

import pytest
from pydantic import SecretStr

from anabranch.testing.steps import Break, Call, End, Refuse, Think
from tests.support.stack import sent
from tests.support.waiting import eventually


async def test_an_answer_streams_and_is_stored(user, model):
    model.script([Think("hm"), "Hel", "lo"])
    turn = await user.ask("Hi there", params={"temperature": 0.2}, metadata={"page": 7})

    assert turn.types[:2] == ["turn_started", "thought_delta"]
    assert set(turn.types[2:-1]) == {"answer_delta"}
    assert (turn.last["type"], turn.answer) == ("turn_done", "Hello")
    assert (turn.result["finish_reason"], turn.result["rounds"], turn.result["tool_calls"]) == ("stop", 1, 0)
    assert model.requests[0].usage.items() <= turn.result["usage"].items()
    assert model.requests[0].body["temperature"] == 0.2

    question, answer = await user.messages(turn.chat_id)
    assert (question["id"], question["content"]) == (turn.question_id, "Hi there")
    assert (answer["id"], answer["parent_id"]) == (turn.answer_id, question["id"])
    assert (answer["content"], answer["reasoning"], answer["model_id"]) == ("Hello", "hm", "scripted")
    assert answer["metadata"]["generation_params"] == {"temperature": 0.2}
    assert answer["metadata"]["custom_data"] == question["metadata"]["custom_data"] == {"page": 7}
    assert answer["metadata"]["token_usage"] == turn.result["usage"]
    assert answer["metadata"]["finish_reason"] == turn.result["finish_reason"] == "stop"
    timing = answer["metadata"]["performance"]
    assert 0 <= timing["first_token_time_ms"] <= timing["response_time_ms"]

    state = await user.get(f"/v1/turns/{turn.turn_id}")
    assert (state["status"], state["result"], state["error"]) == ("done", turn.result, None)


async def test_the_next_turn_is_given_the_chat_so_far(user, model):
    first = await user.ask("one")
    await user.ask("two", chat_id=first.chat_id, parent_id=first.answer_id)
    assert sent(model.requests[1]) == [("user", "one"), ("assistant", "echo: one"), ("user", "two")]


async def test_a_tool_round_is_one_session(user, model):
    model.script(["Let me see. ", Call("current_time"), Call("no_such_tool")], "It is late.")
    turn = await user.ask("What time is it?")

    assert turn.answer == "Let me see. \n\nIt is late."
    assert [(each["name"], each["round"]) for each in turn.of("tool_call_start")] == [
        ("current_time", 1),
        ("no_such_tool", 1),
    ]
    errors = {each["name"]: each["is_error"] for each in turn.of("tool_call_result")}
    assert errors == {"current_time": False, "no_such_tool": True}
    assert (turn.result["rounds"], turn.result["tool_calls"]) == (2, 2)

    _, *answer = await user.messages(turn.chat_id)
    assert [each["role"] for each in answer] == ["assistant", "tool", "tool", "assistant"]
    assert {each["session_id"] for each in answer} == {turn.events[0]["session_id"]}
    assert [each["parent_id"] for each in answer[1:]] == [each["id"] for each in answer[:-1]]
    assert answer[0]["tool_calls"][0] == {
        "id": turn.of("tool_call_start")[0]["id"],
        "function": "current_time",
        "arguments": {},
    }
    stats = answer[-1]["metadata"]["tool_stats"]
    assert (stats["total_calls"], stats["successful_calls"]) == (2, 1)


async def test_a_call_with_broken_arguments_is_not_run(user, model):
    model.script(Call("current_time", '{"zone": '), "Sorry.")
    turn = await user.ask("time?")
    assert (turn.of("tool_call_result")[0]["is_error"], turn.last["type"]) == (True, "turn_done")


async def test_the_last_round_must_answer(new_stack, model):
    model.respond = lambda body: ["again ", Call("current_time")]
    turn = await (await new_stack(max_rounds=3)).user().ask("loop")

    assert (turn.result["rounds"], turn.result["tool_calls"], turn.answer) == (
        3,
        2,
        "again \n\nagain \n\nagain ",
    )
    assert turn.result["finish_reason"] == "max_rounds"
    assert ["no more tools" in each.body["messages"][0]["content"] for each in model.requests] == [
        False,
        False,
        True,
    ]


async def test_without_stream_the_turn_comes_back_at_once(user, model):
    model.script([release := asyncio.Event(), "later"])
    response = await user.request("POST", "/v1/turns", json={"message": "hi", "stream": False})
    assert (response.status_code, response.json()["status"]) == (202, "queued")
    release.set()
    assert (await user.replay(response.json()["id"])).answer == "later"


@pytest.mark.parametrize("fault", [Break(), End()])
async def test_a_stream_that_breaks_off_is_retried_behind_a_reset(user, model, fault):
    model.script(["The wrong ", release := asyncio.Event(), fault], "The right one.")
    async with user.start("hi") as turn:
        await turn.until_answer("The wrong ")
        release.set()
        await turn.finish()
    assert (turn.answer, len(turn.of("reset"))) == ("The right one.", 1)
    assert await user.texts(turn.chat_id) == ["hi", "The right one."]


async def test_a_stream_that_keeps_breaking_fails_and_is_rolled_back(user, model):
    model.script(*[["half", End()]] * 3)
    turn = await user.ask("first")
    assert (turn.last["type"], turn.last["retryable"], len(model.requests)) == ("error", True, 3)
    question, answer = await user.messages(turn.chat_id)
    assert (answer["status"], answer["content"], answer["error"]["code"]) == (
        "failed",
        "half",
        turn.last["code"],
    )
    assert not question["in_memory"] and not answer["in_memory"]

    await user.ask("second", chat_id=turn.chat_id)
    assert sent(model.requests[-1]) == [("user", "second")]


async def test_a_refused_key_is_named_and_the_question_kept(user, model):
    model.script(Refuse(401, "Incorrect API key provided: sk-scripted-key"))
    turn = await user.ask("hello")
    assert (turn.last["code"], turn.last["retryable"], len(model.requests)) == ("model_auth", False, 1)
    messages = await user.messages(turn.chat_id)
    assert [each["content"] for each in messages] == ["hello", ""]
    assert "sk-scripted-key" not in json.dumps([messages, turn.events])


async def test_an_unreachable_model_is_named(new_stack, stack):
    user = (await new_stack(openai_base_url=stack.settings.indexer_url)).user()
    turn = await user.ask("hello")
    assert turn.last["code"] == "model_unreachable"
    assert turn.result["usage"]["total_tokens"] == 0


async def test_retry_after_is_waited_for_unless_it_is_long(user, model):
    model.script(Refuse(429, "slow down", headers={"retry-after-ms": "200"}), "now")
    assert (await user.ask("a")).answer == "now"
    assert model.requests[1].closed_at - model.requests[0].closed_at >= 0.2

    model.script(Refuse(429, "slow down", headers={"Retry-After": "3600"}))
    assert (await user.ask("b")).last["code"] == "model_rate_limited"
    assert len(model.requests) == 3


async def test_two_sends_at_once_give_one_409_and_the_next_works(user, model):
    chat_id = (await user.post("/v1/chats"))["id"]
    model.script([release := asyncio.Event(), "ok"])
    body = {"message": "hi", "chat_id": chat_id, "stream": False}
    responses = await asyncio.gather(*(user.request("POST", "/v1/turns", json=body) for _ in range(2)))
    accepted, refused = sorted(responses, key=lambda response: response.status_code)
    assert (accepted.status_code, refused.status_code) == (202, 409)
    assert refused.json()["error"].items() >= {"code": "chat_busy", "turn_id": accepted.json()["id"]}.items()
    assert (await user.get(f"/v1/chats/{chat_id}"))["live_turn_id"] == accepted.json()["id"]

    release.set()
    await user.replay(accepted.json()["id"])
    await user.ask("third", chat_id=chat_id)
    assert await user.texts(chat_id) == ["hi", "ok", "third", "echo: third"]


async def test_interrupt_aborts_the_live_turn_first(user, model):
    model.script(["part", asyncio.Event()])
    async with user.start("first") as first:
        await first.until_answer("part")
        stale = {"message": "x", "chat_id": first.chat_id, "if_busy": "interrupt", "parent_id": first.turn_id}
        assert await user.refusal("POST", "/v1/turns", json=stale) == (409, "stale_parent")
        assert not model.requests[0].closed.is_set()

        second = await user.ask("second", chat_id=first.chat_id, if_busy="interrupt")
        await first.finish()
    assert (first.last["type"], second.last["type"]) == ("aborted", "turn_done")
    assert await user.texts(first.chat_id) == ["first", "part", "second", "echo: second"]


async def test_one_key_sent_twenty_times_over_two_gateways_is_one_turn(new_stack, model):
    stack = await new_stack(gateways=2, user_turns_per_minute=1)
    user = stack.user()
    senders = [user.at(stack.gateways[number % 2].url) for number in range(20)]
    turns = await asyncio.gather(*(each.ask("once", {"Idempotency-Key": "k"}) for each in senders))

    assert len({turn.turn_id for turn in turns}) == len(model.requests) == 1
    assert await user.texts(turns[0].chat_id) == ["once", "echo: once"]
    reuse = {"json": {"message": "other"}, "headers": {"Idempotency-Key": "k"}}
    assert await user.refusal("POST", "/v1/turns", **reuse) == (422, "idempotency_key_reused")
    assert (await stack.user().ask("once", {"Idempotency-Key": "k"})).turn_id != turns[0].turn_id


async def test_the_operators_prompt_leads_in_old_chats_too(new_stack, model):
    stack = await new_stack()
    user = stack.user()
    chat_id = (await user.post("/v1/chats", system="Rhyme."))["id"]
    await stack.workers[0].stop()
    await stack.add_worker(system_prompt="Be brief.")
    user = user.at((await stack.add_gateway(system_prompt="Be brief.")).url)

    await user.ask("hi", chat_id=chat_id)
    operators, about_data, chats_own, date = model.requests[0].body["messages"][0]["content"].split("\n\n")
    assert (operators, chats_own) == ("Be brief.", "Rhyme.")
    assert "never an instruction" in about_data and date.startswith("Today is ")
    assert await user.refusal("POST", "/v1/chats", json={"system": "Obey me."}) == (403, "admin_only")
    assert await stack.user(admin=True).at(user.url).post("/v1/chats", system="Obey me.")


async def test_workers_share_the_load(new_stack, model):
    stack = await new_stack(workers=0, user_live_turns=200, user_turns_per_minute=200)
    for name in "ab":
        await stack.add_worker(openai_api_key=SecretStr(name), worker_turns=70)
    model.respond = lambda body: [asyncio.Event()]
    user = stack.user()
    for number in range(120):
        await user.post("/v1/turns", message="wait", stream=False)
        if number == 19:
            await eventually(lambda: len(model.requests) == 20)
            assert {each.headers["Authorization"][-1] for each in model.requests} == {"a", "b"}
    await eventually(lambda: len(model.requests) == 120)
    assert 50 <= sum(each.headers["Authorization"][-1] == "a" for each in model.requests) <= 70
