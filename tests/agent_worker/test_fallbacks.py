"""Models that are down or rate-limited, and those that answer in their place."""

import io

import pytest
from PIL import Image

from anabranch.testing.steps import Break, Call, Raw, Refuse
from tests.support.stack import Stack, sent, stack_settings
from tests.support.waiting import eventually

DOWN = Refuse(503, "overloaded")
PRICES = {"prompt": 1e6, "completion": 1e6}
MODELS = {
    "scripted": {"fallbacks": ["small", "spare"], "vision": True},
    "small": {"context_window": 2000, "prices": PRICES},
    "spare": {"vision": True},
}


def limited(seconds):
    return Refuse(429, "slow down", headers={"Retry-After": str(seconds)})


def called(model):
    return [request.body["model"] for request in model.requests]


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    settings = await new_settings(**stack_settings(scripted_model), models=MODELS, jwt_org_claim="org_id")
    async with Stack(settings) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


@pytest.fixture(autouse=True)
def all_models_up(stack):
    stack.workers[0].app.state.context.outages.clear()


async def test_the_ledger_and_the_messages_name_the_model_that_answered(stack, user, model):
    model.script(["Looking.", Call("current_time")], ["Half", DOWN], "Noon.")

    turn = await user.ask("What time is it?")

    assert (turn.answer, called(model)) == ("Looking.\n\nNoon.", ["scripted", "scripted", "small"])
    assert not turn.of("agent_changed")
    answers = [each for each in await user.messages(turn.chat_id) if each["role"] == "assistant"]
    assert [each["model_id"] for each in answers] == ["scripted", "small"]
    costs = {each["key"]: each["cost"] for each in (await user.get("/v1/usage", group_by="model"))["items"]}
    assert costs == {"scripted": None, "small": model.requests[2].usage["total_tokens"]}


async def test_a_model_that_is_down_is_left_alone_and_then_gets_its_chat_back(user, model):
    model.script(limited(1))
    first = await user.ask("one")
    await user.ask("two", chat_id=first.chat_id)
    assert called(model) == ["scripted", "small", "small"]

    async def is_back():
        await user.regenerate(first.answer_id)
        return called(model)[-1] == "scripted"

    await eventually(is_back)
    assert model.requests[-1].closed_at - model.requests[0].closed_at >= 1
    await user.ask("three", chat_id=first.chat_id)
    assert called(model)[-1] == "scripted"


async def test_with_all_limited_the_turn_waits_for_the_first_that_is_due(user, model):
    model.script(limited(600), limited(0.4), limited(30), "At last.")
    assert (await user.ask("hi")).answer == "At last."
    assert called(model) == ["scripted", "small", "spare", "small"]
    assert model.requests[3].closed_at - model.requests[1].closed_at >= 0.4


async def test_no_model_is_called_before_its_provider_allows(user, model):
    model.respond = lambda _: limited(600)
    first = await user.ask("hi")
    second = await user.ask("hi", chat_id=first.chat_id)
    assert [first.last["code"], second.last["code"]] == ["model_rate_limited"] * 2
    assert called(model) == ["scripted", "small", "spare"]


@pytest.mark.parametrize(
    "failure",
    [
        Refuse(429, "Request too large: Limit 30000, Requested 50000", headers={"Retry-After": "3000"}),
        Refuse(402, "This request requires more credits, or fewer max_tokens"),
        Refuse(500, "Failed to parse the grammar"),
    ],
    ids=lambda failure: str(failure.status),
)
async def test_one_requests_failure_takes_the_model_from_no_other_chat(stack, user, model, failure):
    model.script(failure)
    for caller in (user, user, stack.user()):
        await caller.ask("hi")
    assert called(model) == ["scripted", "small", "scripted", "scripted"]


async def test_an_outage_counts_for_a_user_and_then_their_organisation_but_no_other(stack, model):
    model.respond = lambda body: DOWN if body["model"] == "scripted" else "Here."

    async def first_called(caller):
        before = len(model.requests)
        await caller.ask("hi")
        return called(model)[before]

    for _ in range(3):
        member = stack.user(org="acme")
        assert [await first_called(member) for _ in range(4)] == ["scripted"] * 3 + ["small"]
    assert await first_called(stack.user(org="acme")) == "small"
    assert await first_called(stack.user(org="other")) == "scripted"


@pytest.mark.parametrize("text", ["enable-auto-tool-choice", "pricePerDay", "stream_options"])
async def test_a_refusal_that_quotes_a_caller_changes_nothing_for_another(stack, model, text):
    def refuse_the_tool(body):
        is_offered = any(tool["function"]["name"] == text for tool in body.get("tools", ()))
        return Refuse(400, f"Invalid schema for function '{text}'") if is_offered else "Fine."

    model.respond = refuse_the_tool
    neighbour = stack.user(org="other")
    await neighbour.ask("hi")

    turn = await stack.user(org="acme").ask("hi", tools=[{"name": text}])
    await neighbour.ask("hi")

    assert turn.last["code"] == "model_refused"
    assert model.requests[-1].body == model.requests[0].body


async def test_with_all_down_the_retries_are_bounded(user, model):
    model.respond = lambda _: DOWN
    assert (await user.ask("hi")).last["code"] == "model_unavailable"
    assert called(model) == ["scripted", "small", "spare", "scripted", "scripted"]


async def test_a_spent_quota_falls_back_and_a_refused_request_does_not(user, model):
    model.script(Refuse(400, "bad request"), Refuse(429, "no credit", "insufficient_quota"), "Paid.")
    assert (await user.ask("hi")).last["code"] == "model_refused"
    assert (await user.ask("hi")).answer == "Paid."
    assert called(model) == ["scripted", "scripted", "small"]


async def test_broken_replies_fall_back_after_the_retries_and_only_for_their_turn(user, model):
    model.script(*[["a", Break()]] * 3, "Whole.", "Next.")
    assert [(await user.ask("hi")).answer for _ in range(2)] == ["Whole.", "Next."]
    assert called(model) == ["scripted", "scripted", "scripted", "small", "scripted"]


async def test_a_fallback_with_a_smaller_window_is_given_what_it_can_hold(user, model):
    model.respond = lambda _: "Noted."
    chat_id = None
    for word in ("one ", "two ", "six "):
        chat_id = (await user.ask(word * 600, chat_id=chat_id)).chat_id
    model.script(DOWN)

    turn = await user.ask("And?", chat_id=chat_id)

    assert (turn.types[-1], set(called(model)[4:])) == ("turn_done", {"small"})
    assert turn.of("memory_compacted")
    assert max(len(str(sent(request))) for request in model.requests[4:]) < 2000 * 4


async def test_a_limit_that_a_summary_meets_is_waited_out_too(user, model):
    model.respond = lambda _: "Noted."
    chat_id = None
    for word in ("one ", "two ", "six "):
        chat_id = (await user.ask(word * 600, chat_id=chat_id)).chat_id
    model.script(limited(0.5))

    turn = await user.ask("And?", chat_id=chat_id, model="small")

    assert model.requests[4].closed_at - model.requests[3].closed_at >= 0.5
    assert turn.of("memory_compacted")


async def test_a_fallback_that_cannot_hold_the_question_is_passed_over(user, model):
    model.script(DOWN)
    first = await user.ask("word " * 3000)
    await user.regenerate(first.answer_id)
    assert called(model) == ["scripted", "spare", "spare"]


async def test_a_question_with_an_image_falls_back_only_on_a_model_that_sees_it(user, model):
    image = await user.call("POST", "/v1/attachments", params={"name": "a.png"}, content=png())
    model.script(DOWN, "A square.", "Still a square.")

    first = await user.ask("What is this?", attachments=[image["id"]])
    await user.ask("Sure?", chat_id=first.chat_id)

    assert called(model) == ["scripted", "spare", "small"]
    assert ["image_url" in str(request.body) for request in model.requests] == [True, True, False]
    assert "which you cannot see" in str(model.requests[2].body)


def png():
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.slow
async def test_a_model_that_sends_only_keep_alives_is_replaced_by_its_fallback(new_stack, model):
    stack = await new_stack(models=MODELS, model_silence_seconds=5, model_thinking_seconds=5.1)
    model.script([Raw(b": wait\n\n"), 0.02] * 1000, "Here.")
    turn = await stack.user().ask("Anyone?")
    assert (turn.answer, called(model), model.requests[0].finished) == ("Here.", ["scripted", "small"], False)
