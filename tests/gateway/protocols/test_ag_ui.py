# ruff: noqa: F811
import asyncio

import pytest

from anabranch.testing.steps import Call, Refuse, Think
from tests.gateway.protocols.clients import WEATHER, ag_ui_question, said
from tests.gateway.protocols.fixtures import new_user, read_in_node, shared_stack, user  # noqa: F401
from tests.support.attachments import data_url, image, images_in
from tests.support.stack import sent
from tests.support.waiting import eventually

WRITE = Call("write_note", {"path": "a.md", "content": "Otters."})


@pytest.fixture
def run(user, read_in_node):
    async def run(*added, **options):
        messages = [ag_ui_question(each) if isinstance(each, str) else each for each in added]
        reading = await read_in_node(user, "agUi", thread="trip", add=messages, **options)
        return reading.final or reading.error

    return run


def shown(outcome):
    return [(each["role"], each.get("content")) for each in outcome["messages"]]


async def stored(user):
    [chat] = (await user.get("/v1/chats", key="trip"))["items"]
    return await user.messages(chat["id"])


async def test_a_run_shows_reasoning_text_and_our_tools(user, model, run):
    await user.call("PUT", "/v1/notes/a.md", content="Otters.")
    model.script([Think("Hm."), "Let me see.", Call("read_note", {"path": "a.md"})], ["Ott", "ers."])
    context = [{"description": "The page", "value": "/rivers"}]

    outcome = await run("What?", context=context, forwardedProps={"agent": "reader", "theme": "dark"})

    question, thought, request, result, answer = outcome["messages"]
    assert [each["content"] for each in (question, thought, request, answer)] == [
        "What?",
        "Hm.",
        "Let me see.",
        "Otters.",
    ]
    assert (request["toolCalls"][0]["id"], "Otters." in result["content"]) == (result["toolCallId"], True)
    last = outcome["events"][-1]
    assert (last["outcome"], last["metadata"]["anabranch"]["sources"][0]["path"]) == (
        {"type": "success"},
        "a.md",
    )
    assert "The page: /rivers" in sent(model.requests[0])[0][1]
    assert (await stored(user))[-1]["agent"] == "reader"


async def test_a_thread_is_a_chat_and_a_run_of_the_same_question_a_version(user, model, run):
    await run("one")
    await run("two")
    model.script("Again.")

    outcome = await run(keep=3, context=[{"description": "The page", "value": "/"}])

    assert [text for _, text in shown(outcome)] == ["one", "echo: one", "two", "Again."]
    assert [each["version"]["count"] for each in await stored(user)] == [1, 1, 1, 2]


async def test_the_client_runs_its_own_tool(user, model, run):
    model.script(["One moment.", Call("weather", id="a"), Call("current_time", id="b")], "It rains.")

    first = await run("hi", tools=[WEATHER])
    second = await run(said("tool", "rain", id="r", toolCallId="a"), tools=[WEATHER])

    assert first["events"][-1]["outcome"] == {"type": "success", "pendingToolCallIds": ["a"]}
    assert [role for role, _ in shown(second)] == ["user", "assistant", "tool", "tool", "assistant"]
    assert (shown(second)[-1][1], sent(model.requests[1])[2]) == ("It rains.", ("tool", "rain"))
    assert len({each["turn_id"] for each in await stored(user)} - {None}) == 1


@pytest.mark.parametrize(
    ("answer", "notes"),
    [
        ({"status": "resolved", "payload": {"approved": True}}, 1),
        ({"status": "resolved", "payload": {"approved": False}}, 0),
        ({"status": "cancelled"}, 0),
    ],
)
async def test_an_approval_is_an_interrupt(user, model, run, answer, notes):
    model.script(WRITE, "Done.")
    first = await run("Note it.")
    [interrupt] = first["events"][-1]["outcome"]["interrupts"]
    assert interrupt["toolCallId"] == first["messages"][1]["toolCalls"][0]["id"]
    unclear = await run(resume=[{"interruptId": interrupt["id"], "status": "resolved", "payload": "yes"}])
    assert ("approved" in unclear, (await user.get("/v1/notes"))["items"]) == (True, [])

    second = await run(resume=[{"interruptId": interrupt["id"], **answer}])

    assert [role for role, _ in shown(second)] == ["user", "assistant", "tool", "assistant"]
    assert len((await user.get("/v1/notes"))["items"]) == notes


async def test_a_new_question_ends_a_wait_and_its_call_never_runs(user, model, run):
    model.script(WRITE, "Fine.")
    [interrupt] = (await run("Note it."))["events"][-1]["outcome"]["interrupts"]

    outcome = await run("Never mind.", resume=[{"interruptId": interrupt["id"], "status": "cancelled"}])

    assert (shown(outcome)[-1][1], (await user.get("/v1/notes"))["items"]) == ("Fine.", [])


async def test_an_image_reaches_the_model(model, run):
    source = {"type": "data", "mimeType": "image/png", "value": data_url(image()).partition(",")[2]}
    model.script("Red.")

    await run(ag_ui_question([{"type": "text", "text": "This?"}, {"type": "image", "source": source}]))

    assert [each.size for each in images_in(model.requests[0])] == [(40, 30)]


async def test_a_failure_ends_the_run_with_an_error(model, run):
    model.script(Refuse(400, "No."))

    last = (await run("hi"))["events"][-1]

    assert (last["type"], last["code"][:6]) == ("RUN_ERROR", "model_")


async def test_a_stop_aborts_the_turn(stack, user, model, run):
    model.script(["Half", asyncio.Event()])

    await run("hi", stop=True)

    await eventually(
        lambda: stack.sql.fetchval("SELECT status = 'aborted' FROM turns WHERE user_id = $1", user.id)
    )


def page_context(path):
    return [{"description": "The page", "value": path}]


def call_by_the_client(id, name="weather", result="rain"):
    """The two messages that CopilotKit's `runTool` adds to the list."""
    call = {
        "id": f"call-{id}",
        "type": "function",
        "function": {"name": name, "arguments": '{"city":"Kyoto"}'},
    }
    return said("assistant", "", id=id, toolCalls=[call]), said(
        "tool", result, id=f"{id}-result", toolCallId=call["id"]
    )


def results_in(request):
    return [each["content"] for each in request.body["messages"] if each["role"] == "tool"]


def offered(request):
    return [each["function"]["name"] for each in request.body.get("tools", ())]


async def test_a_run_with_a_result_brings_its_new_context(model, run):
    model.script(Call("weather", id="a"), "It rains.")
    await run("hi", tools=[WEATHER], context=page_context("/rivers"))

    await run(said("tool", "rain", id="r", toolCallId="a"), tools=[WEATHER], context=page_context("/lakes"))

    given = str(model.requests[1].body["messages"])
    assert ("The page: /lakes" in given, "/rivers" in given) == (True, False)


async def test_a_result_that_comes_with_the_next_question_reaches_the_model(user, model, run):
    model.script(Call("weather", id="a"), "Take a coat.")
    await run("hi", tools=[WEATHER])

    outcome = await run(said("tool", "rain", id="r", toolCallId="a"), "What to wear?", tools=[WEATHER])

    assert (shown(outcome)[-1][1], results_in(model.requests[1])) == ("Take a coat.", ["rain"])
    assert [each["content"] for each in await stored(user) if each["role"] == "tool"] == ["rain"]


async def test_suggestions_force_their_tool_and_leave_nothing_behind(stack, user, model, run, read_in_node):
    await run("one")
    before = await stored(user)
    model.script(Call("copilotkitSuggest", {"suggestions": [{"title": "Two", "message": "two"}]}))
    choice = {"type": "function", "function": {"name": "copilotkitSuggest"}}
    history = [said(each["role"], each["content"], id=each["id"]) for each in before]

    reading = await read_in_node(
        user,
        "agUi",
        thread="suggestion",
        add=[*history, said("user", "Suggest what the user could say next.", id="suggestion")],
        tools=[WEATHER | {"name": "copilotkitSuggest"}],
        forwardedProps={"toolChoice": choice},
    )

    request = model.requests[-1]
    assert '"Two"' in reading.final["messages"][-1]["toolCalls"][0]["function"]["arguments"]
    assert reading.final["events"][-1]["outcome"]["type"] == "success"
    assert (offered(request), request.body["tool_choice"]) == (["copilotkitSuggest"], choice)
    assert [text for _, text in sent(request)][:2] == ["one", "echo: one"]
    assert (len((await user.get("/v1/chats"))["items"]), await stored(user)) == (1, before)
    assert await stack.sql.fetchval("SELECT count(*) FROM turns WHERE user_id = $1", user.id) == 1


async def test_suggestions_in_a_thread_that_exists_leave_it_as_it_was(user, model, run):
    await run("one")
    before = await stored(user)
    model.script(Call("copilotkitSuggest"))
    choice = {"type": "function", "function": {"name": "copilotkitSuggest"}}

    await run("Suggest.", tools=[WEATHER | choice["function"]], forwardedProps={"toolChoice": choice})

    assert await stored(user) == before


async def test_a_tool_choice_holds_for_its_run_alone(model, run):
    model.script(Call("weather", id="a"), "It rains.", "No tools.")
    choice = {"type": "function", "function": {"name": "weather"}}

    await run("hi", tools=[WEATHER], forwardedProps={"toolChoice": choice})
    await run(said("tool", "rain", id="r", toolCallId="a"), tools=[WEATHER])
    await run("And now?", tools=[WEATHER], forwardedProps={"toolChoice": "none"})
    unknown = await run("Again?", forwardedProps={"toolChoice": choice})

    forced, free, without = model.requests
    assert (forced.body["tool_choice"], free.body.get("tool_choice", "auto")) == (choice, "auto")
    assert ("read_note" in offered(free), offered(without), "must name" in unknown) == (True, [], True)


@pytest.mark.parametrize("asked_before", [[], ["one"]])
async def test_the_model_goes_on_from_a_call_that_the_client_made(user, model, run, asked_before):
    for question in asked_before:
        await run(question)
    model.script("It rains.", "Take a coat.")

    outcome = await run(*call_by_the_client("c"), tools=[WEATHER])
    await run("What to wear?", tools=[WEATHER])

    assert shown(outcome)[-3:] == [("assistant", ""), ("tool", "rain"), ("assistant", "It rains.")]
    for request in model.requests[-2:]:
        assert results_in(request) == ["rain"]
        assert ("echo: one" in str(sent(request))) == bool(asked_before)
    assert {each["version"]["count"] for each in await stored(user)} == {1}


async def test_a_call_that_the_client_made_before_a_question_reaches_the_model_once(model, run):
    await run("one")
    model.script("Take a coat.", "Yes.")

    await run(*call_by_the_client("c"), "What to wear?", tools=[WEATHER])
    await run("Sure?", tools=[WEATHER])

    assert [results_in(request) for request in model.requests[1:]] == [["rain"], ["rain"]]


async def test_a_client_cannot_make_a_handoff_and_a_result_for_nothing_is_refused(user, model, run):
    model.script("Fine.")

    await run("hi", *call_by_the_client("c"), *call_by_the_client("d", "transfer_to_private", "Done."))
    stray = await run(said("tool", "rain", id="r", toolCallId="nothing"))

    assert (results_in(model.requests[0]), (await stored(user))[-1]["agent"]) == (["rain"], "default")
    assert "not_waiting" in stray


async def test_a_run_tells_of_old_messages_that_were_left_out(new_stack, model, read_in_node):
    user = (await new_stack(memory_tokens=600)).user()
    model.respond = lambda body: Refuse(400, "No.") if "Summarise" in str(body["messages"][0]) else "Fine."
    past = [said(role, "words " * 100, id=f"{role}{n}") for n in range(4) for role in ("user", "assistant")]

    reading = await read_in_node(user, "agUi", thread="trip", add=[*past, ag_ui_question("And?")])

    [told] = [each for each in reading.final["events"] if each["type"] == "CUSTOM"]
    left_out = len(past) + 1 - len(sent(model.requests[-1]))
    assert (told["name"], told["value"]) == ("history_truncated", {"messages": left_out})
