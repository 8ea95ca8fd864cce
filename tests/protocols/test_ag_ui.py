import asyncio

import pytest

from tests.protocols.clients import WEATHER, ag_ui_question, said
from tests.support.attachments import data_url, image, images_in
from tests.support.scripted_model import Call, Refuse, Think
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


async def test_a_stop_aborts_the_turn(cluster, user, model, run):
    model.script(["Half", asyncio.Event()])

    await run("hi", stop=True)

    await eventually(
        lambda: cluster.sql.fetchval("SELECT status = 'aborted' FROM turns WHERE user_id = $1", user.id)
    )
