"""Which chat a history goes on in, when several end users share one key."""

from itertools import count

import pytest

from anabranch.testing.steps import Call, Think
from tests.gateway.protocols.clients import WEATHER, said
from tests.support.stack import sent

HI = [said("user", "hi")]
GREETED = [*HI, said("assistant", "Hello."), said("user", "more")]
TOOLS = [{"type": "function", "function": WEATHER}]


async def ask(user, /, messages, system=None, **fields):
    """Gives the chat that has answered."""
    messages = [said("system", system), *messages] if system else messages
    return (await user.post("/v1/chat/completions", messages=messages, **fields))["anabranch"]["chat_id"]


async def greet(user, model, name, /, **fields):
    """Has the model read this end user's note, unseen by the client, and greet them as it greets all."""
    await user.call("PUT", f"/v1/notes/{name}.md", content=f"secret of {name}")
    model.script(Call("read_note", {"path": f"{name}.md"}), "Hello.")
    return await ask(user, HI, **fields)


def secrets_in(request):
    return [name for name in ("ann", "bob") if f"secret of {name}" in str(request.body)]


@pytest.mark.parametrize("field", ["user", "safety_identifier", "system"])
async def test_end_users_with_the_same_opening_each_go_on_in_their_own_chat(user, model, field):
    chats = {name: await greet(user, model, name, **{field: name}) for name in ("ann", "bob")}

    for name, chat in chats.items():
        assert await ask(user, GREETED, **{field: name}) == chat
        assert secrets_in(model.requests[-1]) == [name]


@pytest.mark.parametrize("field", ["user", "safety_identifier", "system"])
async def test_a_history_that_was_given_to_another_end_user_shows_only_what_was_sent(user, model, field):
    bobs = await greet(user, model, "bob", **{field: "customer 1001"})

    assert await ask(user, GREETED, **{field: "customer 1002"}) != bobs
    assert sent(model.requests[-1]) == [(each["role"], each["content"]) for each in GREETED]


async def test_a_history_goes_on_only_with_the_same_credentials(new_stack, model):
    servers = {"pm": {"url": f"{model.url}/no-server-here", "credentials": "turn"}}
    user = (await new_stack(mcp_servers=servers, credentials_key="k" * 48)).user()
    chats = {name: await greet(user, model, name, credentials={"pm": name}) for name in ("ann", "bob")}

    assert await ask(user, GREETED, credentials={"pm": "ann"}) == chats["ann"]
    assert await ask(user, GREETED) not in chats.values()
    assert [secrets_in(each) for each in model.requests[-2:]] == [["ann"], []]


@pytest.mark.parametrize("deletes_her_chat", [False, True])
async def test_a_history_that_fits_two_chats_shows_only_what_was_sent(user, model, deletes_her_chat):
    chats = [await greet(user, model, name) for name in ("ann", "bob")]
    if deletes_her_chat:
        await user.delete(f"/v1/chats/{chats[0]}")

    assert await ask(user, GREETED) not in chats
    assert secrets_in(model.requests[-1]) == []


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("2027-01-01T23:59:58.120Z", "2027-01-02T00:00:03.007Z"),
        ("Friday, January 1, 2027 at 11:59 PM", "Saturday, January 2, 2027 at 12:01 AM"),
        ("31.12.2026, 9:05", "1.1.2027, 10:15"),
    ],
)
async def test_a_system_prompt_that_differs_only_by_the_time_finds_its_chat(user, model, first, later):
    anns, _ = [await greet(user, model, name, system=f"For {name}. Now: {first}.") for name in ("ann", "bob")]

    assert await ask(user, GREETED, system=f"For ann. Now: {later}.") == anns
    assert secrets_in(model.requests[-1]) == ["ann"]


async def test_a_named_end_user_finds_their_chat_with_any_system_prompt(user, model):
    anns = await greet(user, model, "ann", system="Page one.", user="ann")

    assert await ask(user, GREETED, system="Another page.", user="ann") == anns


async def test_a_result_goes_to_its_own_end_users_turn_though_the_call_ids_are_equal(user, model):
    model.script(*[Call("weather", id="a")] * 2)
    anns, _ = [await ask(user, HI, name, tools=TOOLS) for name in ("ann", "bob")]
    call = {"id": "a", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    history = [*HI, said("assistant", None, tool_calls=[call]), said("tool", "rain", tool_call_id="a")]

    assert await ask(user, history, "ann", tools=TOOLS) == anns


async def test_reasoning_that_comes_back_in_think_tags_stays_in_one_chat(user, model):
    numbers = count()
    model.respond = lambda body: [Think("Hm."), f"Answer {next(numbers)}."]
    history, chats = [], set()

    for number in range(3):
        chats.add(await ask(user, history := [*history, said("user", "go on")]))
        history.append(said("assistant", f"<think>Hm.</think>\nAnswer {number}."))

    assert len(chats) == 1
    assert "<think>" not in str(sent(model.requests[-1]))
