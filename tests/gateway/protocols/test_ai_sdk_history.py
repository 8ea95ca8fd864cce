"""A page of the real AI SDK loads a stored chat, checks it with `validateUIMessages`, and goes on from it."""

import asyncio
from dataclasses import replace

import pytest

from agent_worker.tools.tool import Effect
from anabranch.testing.steps import Call, Refuse, Think
from tests.gateway.protocols.ai_sdk import Page, ui_message
from tests.gateway.protocols.helpers import history_of
from tests.support.tools import Probe

CHAT = "trips/2027 ü"
LOCATE = {"name": "locate", "description": "Where the user is.", "parameters": {"type": "object"}}
LOCATING = {"body": {"tools": [LOCATE]}, "outputs": {"locate": {"city": "Kyoto"}}}
REFUND = Call("refund", {"order": 7})


@pytest.fixture
def refund(stack):
    probe = Probe("refund", Effect.OUTSIDE)
    stack.offer(replace(probe.tool, asks_first=True))
    return probe


@pytest.fixture(params=[6, 7], ids=["ai6", "ai7"])
def load_page(request, drive, user):
    async def load_page(**options):
        connection = {"version": request.param, "url": user.url, "token": user.token}
        page = await Page(drive).do("open", id=CHAT, messages=[], load=True, **connection, **options)
        assert page.errors == []
        return page

    return load_page


def parts_of(page):
    """Gives each message's parts, less the ids that only join the chunks of a stream."""
    return [
        [{name: value for name, value in part.items() if name != "id"} for part in message["parts"]]
        for message in page.messages
    ]


def states(page):
    return [part["state"] for part in page.messages[-1]["parts"] if "toolCallId" in part]


async def decide(page, **decision):
    await page.run("addToolApprovalResponse", id=page.parts("tool-refund")[-1]["approval"]["id"], **decision)


async def until_done(page):
    await page.until(lambda page: page.errors or (page.status, page.metadata["status"]) == ("ready", "done"))
    assert page.errors == []


async def test_a_loaded_chat_equals_what_was_streamed_and_goes_on(load_page, user, model):
    await user.call("PUT", "/v1/notes/a.md", content="Otters.")
    model.script(
        [Think("Hm."), "Looking.", Call("read_note", {"path": "a.md"})],
        [Call("web_search", {"query": "rivers"})],
        [Call("read_note", {"path": "missing.md"})],
        [Think("So."), "Otters."],
        "More otters.",
    )
    first = await load_page()
    assert first.messages == []
    await first.run("sendMessage", text="What?", metadata={"page": 7})

    page = await load_page()

    assert {"reasoning", "source-document", "source-url", "tool-read_note"} <= set(page.kinds)
    assert parts_of(page) == parts_of(first)
    assert [(each["id"], each["metadata"]) for each in page.messages] == [
        (each["id"], each["metadata"]) for each in first.messages
    ]
    await page.run("sendMessage", text="More?")
    assert (page.metadata["chat_id"], page.texts[-1]) == (first.metadata["chat_id"], "More otters.")
    assert [role for role, _ in history_of(model.requests[-1])].count("tool") == 3


async def test_a_loaded_question_keeps_its_file_and_can_be_answered_again_or_edited(load_page, user, model):
    file = {"type": "file", "mediaType": "text/plain", "filename": "a.txt", "url": "data:text/plain,Otters"}
    await (await load_page()).run("sendMessage", text="Read it", files=[file])

    page = await load_page()

    [loaded] = [part for part in page.messages[0]["parts"] if part["type"] == "file"]
    assert (loaded["filename"], (await user.request("GET", loaded["url"])).text) == ("a.txt", "Otters")
    await page.run("regenerate")
    assert "Otters" in str(history_of(model.requests[-1]))
    assert [each["version"]["count"] for each in await user.messages(page.metadata["chat_id"])] == [1, 2]
    await page.run("sendMessage", text="Never mind", messageId=page.messages[0]["id"])
    assert [each["version"]["count"] for each in await user.messages(page.metadata["chat_id"])] == [2, 1]
    assert (await load_page()).texts == ["Never mind", "echo: Never mind"]


@pytest.mark.parametrize("resumes", [False, True])
async def test_a_pending_approval_is_loaded_and_can_be_given(load_page, model, refund, resumes):
    model.script(["First.", REFUND], [Call("locate"), REFUND], "Done.")
    first = await load_page(**LOCATING)
    await first.run("sendMessage", text="Refund it")
    await decide(first, approved=False, reason="Not yet")
    await first.until(lambda page: page.status == "ready" and len(states(page)) == 2)

    page = await load_page(**LOCATING)

    assert (parts_of(page), page.metadata) == (parts_of(first), first.metadata)
    if resumes:
        await page.run("resumeStream")
    assert (len(page.messages), states(page)[1:]) == (2, ["approval-requested"])
    await decide(page, approved=True)
    await until_done(page)
    assert (refund.calls, page.ran_tools, page.texts[-1]) == (1, ["locate"], "First.\n\nDone.")
    again = await load_page()
    assert again.parts("tool-refund") == [first.parts("tool-refund")[0], page.parts("tool-refund")[1]]
    assert again.parts("tool-locate") == page.parts("tool-locate")


async def test_an_open_call_to_the_clients_tool_is_loaded_and_can_be_answered(load_page, model):
    model.script([Call("locate")], "Done.")
    await (await load_page(body={"tools": [LOCATE]})).run("sendMessage", text="Where?")

    page = await load_page(body={"tools": [LOCATE]})

    [call] = page.parts("tool-locate")
    assert (call["state"], "providerExecuted" in call) == ("input-available", False)
    await page.run("addToolOutput", tool="locate", toolCallId=call["toolCallId"], output="Kyoto")
    await until_done(page)
    assert (page.texts[-1], history_of(model.requests[-1])[-1]) == ("Done.", ("tool", "Kyoto"))


async def test_an_answer_that_is_under_way_is_resumed_without_doubling(load_page, model):
    model.script(["Now: ", Call("current_time")], ["It is ", go := asyncio.Event(), "late."])
    first = await load_page()
    await first.begin("sendMessage", text="Time?")
    await first.until_texts("Time?", "Now: \n\nIt is ")

    page = await load_page()

    assert (page.texts, page.metadata["status"]) == (["Time?", "Now: "], "running")
    await page.begin("resumeStream")
    await page.until(lambda page: page.texts[-1].endswith("It is "))
    go.set()
    await page.do("settle")
    assert page.texts == ["Time?", "Now: \n\nIt is late."]


async def test_a_failed_answer_is_loaded_with_its_error(load_page, model):
    model.script(Refuse(400, "No."))
    await (await load_page()).run("sendMessage", text="Hi")

    page = await load_page()

    assert (page.metadata["status"], page.metadata["error"]["code"]) == ("failed", "model_refused")


async def test_a_long_chat_comes_in_pages_newest_first(user, model):
    roles = ["user", "assistant"] * 2 + ["user"]
    sent = [ui_message(role, str(place), id="same") for place, role in enumerate(roles)]
    await user.request("POST", "/api/ai-sdk", json={"id": "long", "messages": sent})
    path = "/api/ai-sdk/long/messages"

    newest = await user.request("GET", path, params={"limit": 4})
    oldest = await user.request("GET", path, params={"cursor": newest.headers["x-next-cursor"]})

    messages = oldest.json() + newest.json()
    assert [each["parts"][-1]["text"] for each in messages] == ["0", "1", "2", "3", "4", "echo: 4"]
    assert (len({each["id"] for each in newest.json()}), "x-next-cursor" in oldest.headers) == (4, False)
    assert await user.refusal("GET", path, params={"cursor": "x"}) == (422, "invalid_cursor")
