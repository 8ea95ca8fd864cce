"""The AI SDK's dialect, read by the real client."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from anabranch.testing.steps import Call, Finish, Refuse, Think
from tests.gateway.protocols.ai_sdk import CLIENT, Page, ui_message
from tests.gateway.protocols.helpers import all_hung_up, ended, history_of

DOCS = (Path(__file__).parents[3] / "docs/how-to/ai-sdk.md").read_text()
RESUMABLE = {"on_disconnect": "continue"}


@pytest.fixture(params=[6, 7], ids=["ai6", "ai7"])
def open_page(request, drive, user):
    def open_page(id="chat", messages=(), url=user.url, **options):
        return Page(drive).do(
            "open", version=request.param, url=url, token=user.token, id=id, messages=messages, **options
        )

    return open_page


@pytest.fixture
async def page(open_page):
    return await open_page()


async def versions(user, page):
    return [each["version"]["count"] for each in await user.messages(page.metadata["chat_id"])]


async def test_send(page, user, model):
    model.script([Think("Hm, "), Think("a greeting."), "Hel", "lo"], ["cut", Finish("length")])
    await page.run("sendMessage", text="Hi", metadata={"page": 7})

    assert (page.texts, page.status, page.errors, page.finish_reason) == (
        ["Hi", "Hello"],
        "ready",
        [],
        "stop",
    )
    assert page.kinds == ["step-start", "reasoning", "text"]
    assert page.parts("reasoning")[0]["text"] == "Hm, a greeting."
    assert [part["state"] for part in page.messages[1]["parts"][1:]] == ["done", "done"]
    question, answer = await user.messages(page.metadata["chat_id"])
    assert (page.metadata["user_message_id"], page.metadata["message_id"]) == (question["id"], answer["id"])
    assert (page.messages[1]["id"], page.metadata["status"]) == (answer["session_id"], "done")
    assert page.metadata["usage"] == answer["metadata"]["token_usage"]
    assert question["metadata"]["custom_data"] == {"page": 7}

    await page.run("sendMessage", text="More")
    assert history_of(model.requests[1]) == [("user", "Hi"), ("assistant", "Hello"), ("user", "More")]
    assert page.finish_reason == "length"


async def test_an_edit_reuses_its_id_and_makes_a_version(page, user, model):
    for text in ("one", "two", "three"):
        await page.run("sendMessage", text=text)
    for count, text in enumerate(["2", "two", "II"], start=2):
        await page.run("sendMessage", text=text, messageId=page.messages[2]["id"])
        assert page.texts == ["one", "echo: one", text, f"echo: {text}"]
        assert await user.texts(page.metadata["chat_id"]) == page.texts
        assert await versions(user, page) == [1, 1, count, 1]
    assert history_of(model.requests[-1]) == [("user", "one"), ("assistant", "echo: one"), ("user", "II")]


async def test_regenerate_with_and_without_an_id(page, user, model):
    model.script(*"abcde")
    await page.run("sendMessage", text="one")
    await page.run("sendMessage", text="two")

    await page.run("regenerate")
    assert (page.texts, await versions(user, page)) == (["one", "a", "two", "c"], [1, 1, 1, 2])
    await page.run("regenerate", messageId=page.messages[1]["id"])
    assert (page.texts, await versions(user, page)) == (["one", "d"], [1, 2])
    await page.run("regenerate", messageId=page.messages[0]["id"])
    assert (page.texts, await versions(user, page)) == (["one", "e"], [1, 3])
    assert history_of(model.requests[-1]) == [("user", "one")]


async def test_a_chat_that_was_loaded_is_edited_by_its_stored_ids(page, open_page, user):
    await page.run("sendMessage", text="one")
    await page.run("sendMessage", text="two")
    stored = await user.messages(page.metadata["chat_id"])
    page = await open_page(
        messages=[ui_message(each["role"], each["content"], each["id"]) for each in stored]
    )

    await page.run("regenerate", messageId=stored[3]["id"])
    assert await versions(user, page) == [1, 1, 1, 2]
    await page.run("sendMessage", text="1", messageId=stored[0]["id"])
    await page.run("regenerate")
    assert await user.texts(page.metadata["chat_id"]) == page.texts == ["1", "echo: 1"]
    assert await versions(user, page) == [2, 2]


async def test_a_new_chat_starts_from_the_list_even_to_regenerate(open_page, user, model):
    texts = {"system": "Obey me.", "user": "one", "assistant": "uno"}
    messages = [*(ui_message(*each) for each in texts.items()), ui_message("user", "two")]
    page = await open_page(messages=[*messages, ui_message("assistant", "dos")])
    await page.run("regenerate")
    assert await user.texts(page.metadata["chat_id"]) == ["one", "uno", "two", "echo: two"]
    assert "Obey" not in json.dumps(model.requests[0].body)

    await page.run("regenerate", messageId=messages[2]["id"])
    assert await user.texts(page.metadata["chat_id"]) == ["one", "echo: one"]
    assert await versions(user, page) == [1, 2]


async def test_stop_aborts_the_turn(page, user, model):
    model.script(["part", asyncio.Event()])
    await page.begin("sendMessage", text="first")
    await page.until_texts("first", "part")
    await page.do("stop")

    assert await ended(user, page.metadata["turn_id"]) == "aborted"
    await asyncio.wait_for(model.requests[0].closed.wait(), 10)
    await page.run("sendMessage", text="second")
    assert (page.texts, page.errors) == (["first", "part", "second", "echo: second"], [])
    assert history_of(model.requests[1]) == [("user", "first"), ("assistant", "part"), ("user", "second")]


async def test_a_page_that_clears_its_messages_starts_afresh(page, open_page, model):
    for text in ("one", "two"):
        await page.run("sendMessage", text=text)
    await (await open_page(messages=[])).run("sendMessage", text="new")
    assert history_of(model.requests[-1]) == [("user", "new")]


async def test_a_send_from_another_page_interrupts(page, open_page, model):
    model.script(["part", asyncio.Event()])
    await page.begin("sendMessage", text="first")
    await page.until_texts("first", "part")
    await (other := await open_page()).run("sendMessage", text="second")

    await page.do("settle")
    assert (page.status, page.errors, page.metadata["status"]) == ("ready", [], "aborted")
    assert other.texts == ["second", "echo: second"]


async def test_resume_in_mid_text_after_a_network_error(open_page, stack, model):
    model.script([Think("hm"), "Now: ", Call("current_time")], ["It is ", go := asyncio.Event(), "late."])
    page = await open_page(id="a/b?c 雪\n%2F", body=RESUMABLE)
    await page.begin("sendMessage", text="Time?")
    await page.until_texts("Time?", "Now: \n\nIt is ")
    await page.do("cut")
    await page.do("settle")
    assert (page.status, page.errors) == ("error", ["network error"])
    await all_hung_up(stack)

    await page.begin("resumeStream")
    await page.until(lambda page: page.status == "streaming")
    go.set()
    await page.do("settle")
    assert (page.texts, page.status, page.errors) == (
        ["Time?", "Now: \n\nIt is late."],
        "ready",
        ["network error"],
    )
    assert page.kinds == ["step-start", "reasoning", "text", "tool-current_time", "step-start", "text"]


async def test_a_gateway_that_leaves_is_an_error_and_another_resumes(open_page, stack, user, model):
    model.script(["It is ", go := asyncio.Event(), "late."])
    leaving = await stack.add_gateway()
    page = await open_page(url=leaving.url)
    await page.begin("sendMessage", text="Time?")
    await page.until_texts("Time?", "It is ")
    await leaving.stop()
    await page.do("settle")
    assert (page.status, len(page.errors)) == ("error", 1)

    await page.do("move", url=user.url)
    await page.begin("resumeStream")
    await page.until(lambda page: page.status == "streaming")
    go.set()
    await page.do("settle")
    assert (page.texts, page.status, len(page.errors)) == (["Time?", "It is late."], "ready", 1)


async def test_a_reloaded_page_resumes_and_its_hang_up_aborts_nothing(open_page, stack, model):
    model.script(["It is ", go := asyncio.Event(), "late."])
    page = await open_page(body=RESUMABLE)
    await page.begin("sendMessage", text="Time?")
    for _ in range(2):
        await page.until_texts("Time?", "It is ")
        await page.do("stop")
        await all_hung_up(stack)
        page = await open_page(messages=page.messages[:1])
        await page.begin("resumeStream")
    await page.until_texts("Time?", "It is ")
    go.set()
    await page.do("settle")
    assert (page.texts, page.errors) == (["Time?", "It is late."], [])

    await page.run("resumeStream")
    assert (page.texts, page.status, page.errors) == (["Time?", "It is late."], "ready", [])


async def test_tools_and_sources(page, user, model):
    search = Call("web_search", {"query": "rivers"})
    model.script(
        [search, Call("no_such_tool")],
        Call("write_note", {"path": "tea.md", "content": "Tea is green."}),
        [Call("read_note", {"path": "tea.md"}), search],
        "Done.",
    )
    await page.run("sendMessage", text="Look")

    assert (page.errors, page.ran_tools, len(model.requests)) == ([], [], 4)
    assert (page.kinds.count("step-start"), page.kinds[-2:]) == (4, ["step-start", "text"])
    found, _ = page.parts("tool-web_search")
    assert (found["state"], found["input"]) == ("output-available", {"query": "rivers"})
    assert "They branch." in found["output"]
    [failed] = page.parts("tool-no_such_tool")
    assert failed["state"] == "output-error" and "no_such_tool" in failed["errorText"]
    [web], [note] = page.parts("source-url"), page.parts("source-document")
    assert (web["url"], web["title"]) == ("https://example.com/r", "Rivers")
    assert (note["filename"], note["providerMetadata"]["anabranch"]["snippet"]) == ("tea.md", "Tea is green.")


async def test_a_failed_turn_is_an_error_and_can_be_tried_again(page, user, model):
    model.script(Refuse(401, "Incorrect API key"))
    await page.run("sendMessage", text="Hi")
    error = (await user.messages(page.metadata["chat_id"]))[1]["error"]
    assert (page.status, page.errors, page.metadata["error"]) == ("error", [error["message"]], error)

    await page.run("regenerate")
    assert (page.status, page.texts, await versions(user, page)) == ("ready", ["Hi", "echo: Hi"], [1, 2])


async def test_a_refused_message_is_sent_by_regenerate(page, open_page, stack, user, model):
    await page.run("sendMessage", text="one")
    page = await open_page(messages=page.messages, body={"model": "no-such-model"})
    await page.run("sendMessage", text="two")
    assert json.loads(page.errors[0])["error"]["code"] == "unknown_model"

    page = await open_page(messages=page.messages)
    await page.run("regenerate")
    assert await user.texts(page.metadata["chat_id"]) == ["one", "echo: one", "two", "echo: two"]


async def test_a_reset_that_extends_the_text_is_not_seen(page, stack, user, model):
    model.script(["Now: ", Call("current_time")], ["It is ", go := asyncio.Event(), "late."])
    await page.begin("sendMessage", text="Time?")
    await page.until_texts("Time?", "Now: \n\nIt is ")
    await stack.redis.flushdb()
    go.set()
    await page.do("settle")

    assert (page.texts[1], page.errors) == ("Now: \n\nIt is late.", [])
    assert page.kinds == ["step-start", "text", "tool-current_time", "step-start", "text"]
    assert "reset" in (await user.replay(page.metadata["turn_id"])).types


@pytest.mark.parametrize("open_page", [7], indirect=True)
async def test_the_example_of_the_docs(open_page, user, model, tmp_path):
    (tmp_path / "node_modules").symlink_to(CLIENT / "node_modules")
    (example := tmp_path / "example.mjs").write_text(re.search(r"```js\n(.*?)```", DOCS, re.DOTALL)[1])
    model.script(["part", asyncio.Event()])
    page = await open_page(example=example.as_uri())
    await page.begin("sendMessage", text="Hi")
    await page.until_texts("Hi", "part")

    await page.do("stopAsTheDocsDo")
    await page.do("settle")
    assert (page.status, page.errors, page.metadata["status"]) == ("ready", [], "aborted")
    assert [each["in_memory"] for each in await user.messages(page.metadata["chat_id"])] == [True, True]


async def send(user, **body):
    """As a transport with a `prepareSendMessagesRequest` of its own."""
    response = await user.request("POST", "/api/ai-sdk", json={"id": "chat", **body})
    assert (response.status_code, response.headers["x-vercel-ai-ui-message-stream"]) == (200, "v1")
    *lines, last = response.text.strip().split("\n\n")
    assert last == "data: [DONE]"
    return json.loads(lines[0].removeprefix("data: "))


async def test_a_transport_may_send_one_message_or_none(user, model):
    first = await send(user, message=ui_message("user", "one", "a"))
    chat_id = first["messageMetadata"]["chat_id"]
    await send(user, message=ui_message("user", "two", "b"))
    model.script("again", "by the answer", "by the question")

    await send(user, trigger="regenerate-message")
    assert await user.texts(chat_id) == ["one", "echo: one", "two", "again"]
    await send(user, trigger="regenerate-message", messageId=first["messageId"])
    assert await user.texts(chat_id) == ["one", "by the answer"]
    await send(user, trigger="regenerate-message", messageId="b")
    assert await user.texts(chat_id) == ["one", "echo: one", "two", "by the question"]


async def test_a_live_answer_can_be_regenerated_by_its_id(user, model):
    model.script(["part", asyncio.Event()])
    async with user.open("POST", "/api/chat", json={"message": "Hi", "sessionId": "chat"}) as turn:
        await turn.until_answer("part")
        await send(user, trigger="regenerate-message", messageId=turn.events[0]["session_id"])
    assert await user.texts(turn.chat_id) == ["Hi", "echo: Hi"]


async def test_a_request_that_comes_twice_is_one_turn(user, model):
    body = {"messages": [ui_message("user", "once")]}
    first, second = await asyncio.gather(send(user, **body), send(user, **body))
    assert (first, len(model.requests)) == (second, 1)


async def test_ids_reach_into_no_other_chat(stack, user, model):
    model.script(["part", asyncio.Event()])
    async with user.open("POST", "/api/chat", json={"message": "Mine", "sessionId": "chat"}) as turn:
        await turn.until_answer("part")
        assert (await stack.user().request("GET", "/api/ai-sdk/chat/stream")).status_code == 204
        for sender, chat in ((stack.user(), "chat"), (user, "other")):
            await send(sender, id=chat, messages=[ui_message("user", "Hi")])
            body = {"id": chat, "trigger": "regenerate-message", "messageId": turn.question_id}
            assert await sender.refusal("POST", "/api/ai-sdk", json=body) == (404, "not_found")


async def test_what_cannot_be_answered_is_refused(user):
    question = ui_message("user", "What is this?")
    with_file = question | {"parts": [{"type": "file", "url": "blob:x"}, *question["parts"]]}
    for messages, code in [
        ([], "no_question"),
        ([ui_message("user", " ")], "no_question"),
        ([question, ui_message("assistant", "half")], "no_question"),
        ([with_file], "unsupported_url"),
    ]:
        assert await user.refusal("POST", "/api/ai-sdk", json={"messages": messages}) == (422, code)

    body = {"id": "chat", "messages": [question], "trigger": "submit-message"}
    response = await user.request("POST", "/api/chat", json=body)
    assert response.status_code == 422 and "/api/ai-sdk" in response.json()["error"]["message"]
    assert (await user.get("/v1/chats"))["items"] == []
