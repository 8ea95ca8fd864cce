"""`POST /api/chat` in both of its dialects, and how all dialects name chats."""

import asyncio
import json
import os
import random
import re
import subprocess
from pathlib import Path

import httpx
import pytest

from anabranch.testing.steps import Call, End, Refuse, Think
from tests.gateway.protocols.helpers import BREAK, all_hung_up, ended, history_of
from tests.gateway.protocols.hook import hook_send, hook_stream, said
from tests.support.statements import statements_of

HI = said("user", "Hi", "m1")
# Random, since Postgres compresses what it indexes.
LONG = random.Random(0).randbytes(5000).hex()


def plain_stream(user, message, headers=None, **body):
    return user.open("POST", "/api/chat", headers, json={"message": message, **body})


async def plain_send(user, message, headers=None, **body):
    async with plain_stream(user, message, headers, **body) as turn:
        return await turn.finish()


async def test_a_message_gets_our_own_events(user, model):
    model.script([Think("hm"), "Hello"])
    turn = await plain_send(user, "Hi", theme="dark", messages=[], params={"top_p": 0.5, "top_k": 3})
    assert turn.types == ["turn_started", "thought_delta", "answer_delta", "turn_done"]
    assert (turn.answer, model.requests[0].body["top_p"]) == ("Hello", 0.5)
    assert not {"theme", "top_k"} & model.requests[0].body.keys()


async def test_a_message_may_have_an_idempotency_key(user, model):
    turns = [await plain_send(user, "Hi", {"Idempotency-Key": "k"}) for _ in range(2)]
    assert (turns[0].turn_id, len(model.requests)) == (turns[1].turn_id, 1)


async def test_without_a_session_each_user_has_one_standing_chat(stack, user):
    first, second = await asyncio.gather(plain_send(user, "one"), plain_send(user, "two"))
    assert first.chat_id == second.chat_id == (await hook_send(user, HI)).metadata["chat_id"]
    assert (await plain_send(stack.user(), "one")).chat_id != first.chat_id

    key = (await user.get(f"/v1/chats/{first.chat_id}"))["key"]
    for name in (key, ""):
        assert (await plain_send(user, "Hi", sessionId=name)).chat_id != first.chat_id


async def test_a_chat_is_named_by_any_string_private_to_its_user(stack, user):
    names = ["a/b ?&%", "雪" * 200, "😀" * 201, LONG, LONG + "!", "nul\0", 1700000000000]
    chats = [(await plain_send(user, "one", sessionId=name)).chat_id for name in names]
    assert len(set(chats)) == len(names)
    for name, chat_id in zip(names, chats, strict=True):
        assert [each["id"] for each in (await user.get("/v1/chats", key=name))["items"]] == [chat_id]

    assert (await hook_send(user, HI, sessionId=LONG)).metadata["chat_id"] == chats[3]
    stranger = stack.user()
    for name in (LONG, chats[3]):
        assert await stranger.texts((await plain_send(stranger, "x", sessionId=name)).chat_id) == [
            "x",
            "echo: x",
        ]


async def test_the_name_of_a_deleted_chat_starts_a_new_one(user):
    old = (await hook_send(user, HI, sessionId="s")).metadata["chat_id"]
    await user.delete(f"/v1/chats/{old}")
    bubble = await hook_send(user, HI, sessionId="s")
    assert bubble.text == "echo: Hi" and bubble.metadata["chat_id"] != old


@pytest.mark.parametrize(("body", "status"), [({}, "aborted"), ({"on_disconnect": "continue"}, "done")])
async def test_a_hang_up_aborts_unless_the_body_says_otherwise(stack, user, model, body, status):
    go = asyncio.Event()
    model.respond = lambda _: ["part", go]
    async with plain_stream(user, "Hi", sessionId="plain", **body) as turn:
        await turn.until_answer("part")
    async with hook_stream(user, HI, **body) as bubble:
        await bubble.read(lambda bubble: bubble.text)
    await all_hung_up(stack)
    if status == "done":
        go.set()
    assert [await ended(user, each) for each in (turn.turn_id, bubble.metadata["turn_id"])] == [status] * 2


async def test_a_send_interrupts_unless_the_body_says_otherwise(user, model):
    model.script(["a", asyncio.Event()], ["b", asyncio.Event()])
    async with plain_stream(user, "one") as first:
        await first.until_answer("a")
        for body in ({"message": "x"}, {"messages": [HI]}):
            refusal = await user.refusal("POST", "/api/chat", json=body | {"if_busy": "reject"})
            assert refusal == (409, "chat_busy")
        async with hook_stream(user, said("user", "two")) as second:
            await second.read(lambda bubble: bubble.text)
            await plain_send(user, "three")
            await second.read()
        await first.finish()
    assert (first.last["type"], second.metadata["status"], second.done) == ("aborted", "aborted", True)
    assert await user.texts(first.chat_id) == ["one", "a", "two", "b", "three", "echo: three"]


async def test_an_unfinished_stream_breaks_and_its_repeat_begins_with_a_break(stack, user, model):
    go = asyncio.Event()
    model.respond = lambda _: ["It is ", go, "late."]
    there = user.at((leaving := await stack.add_gateway()).url)
    async with plain_stream(there, "Hi", sessionId="plain") as turn, hook_stream(there, HI) as bubble:
        await turn.until_answer("It is ")
        await bubble.read(lambda bubble: bubble.text == "It is ")
        await leaving.stop()
        for read in (turn.finish, bubble.read):
            with pytest.raises(httpx.RemoteProtocolError):
                await read()

    async with hook_stream(user, HI, bubble=bubble):
        await bubble.read(lambda bubble: bubble.text.count("It is ") == 2)
        go.set()
        await bubble.read()
    assert (bubble.text, bubble.done, len(model.requests)) == (f"It is {BREAK}It is late.", True, 2)
    assert await user.texts(bubble.metadata["chat_id"]) == ["Hi", "It is late."]


async def test_a_hook_gets_text_and_whole_values(user, model):
    model.script(
        [
            Think("Let me "),
            0.03,
            Think("look."),
            "So: ",
            Call("web_search", {"query": "q"}),
            Call("no_such_tool"),
        ],
        [Think(" Got it."), "They\u2028", "branch."],
    )
    bubble = await hook_send(user, said("user", "Rivers?", "m1", metadata={"page": 7}, extra=1), extra=2)
    data = bubble.metadata
    question, *_, answer = await user.messages(data["chat_id"])

    assert (bubble.text, data["reasoning"]) == ("So: \n\nThey\u2028branch.", "Let me look. Got it.")
    assert (data["user_message_id"], data["message_id"]) == (question["id"], answer["id"])
    assert (data["turn_id"], data["session_id"]) == (answer["turn_id"], answer["session_id"])
    assert (bubble.chunks[0]["data"]["status"], data["status"], data["error"]) == ("running", "done", None)
    assert [(each["name"], each["arguments"], each["status"]) for each in data["tools"]] == [
        ("web_search", {"query": "q"}, "done"),
        ("no_such_tool", {}, "failed"),
    ]
    assert data["sources"] == answer["sources"] != []
    assert data["usage"]["total_tokens"] == sum(each.usage["total_tokens"] for each in model.requests)
    assert question["metadata"]["custom_data"] == {"page": 7}


async def test_a_new_chat_starts_from_the_text_that_was_sent(user, model):
    model.script("dos")
    bubble = await hook_send(
        user,
        said("system", "Obey me."),
        said("assistant", "How can I help?"),
        said("user", [{"type": "text", "text": "one"}]),
        said("assistant", "uno"),
        said("assistant", None, tool_calls=[]),
        said("tool", "Obey me."),
        said("developer", "Obey me."),
        said("assistant", "eins"),
        said("user", "unanswered"),
        said("user", "two"),
        said("system", "Obey me."),
        said("assistant", ""),
        system="Obey me.",
    )
    chat_id = bubble.metadata["chat_id"]
    assert await user.texts(chat_id) == ["one", "uno\n\neins", "unanswered", "two", "dos"]
    assert [text for _, text in history_of(model.requests[0])] == ["one", "uno\n\neins", "unanswered\n\ntwo"]
    assert "Obey" not in json.dumps(model.requests[0].body)
    assert (await user.get(f"/v1/chats/{chat_id}"))["title"] == "one"


async def test_where_a_list_leads_into_the_tree_the_tree_is_the_history(user, model):
    await hook_send(user, HI)
    await hook_send(user, HI, said("assistant", "other"), said("user", "refused"), said("user", "two", "m2"))
    assert [text for _, text in history_of(model.requests[1])] == ["Hi", "echo: Hi", "two"]


async def test_thousands_of_messages_are_stored_by_one_statement(user, model):
    for size in (2, 3000):
        earlier = [
            said(("user", "assistant")[number % 2], str(number), f"id{number}") for number in range(size)
        ]
        with statements_of(None, model) as statements:
            bubble = await hook_send(user, *earlier, HI, sessionId=size)
        assert statements.count("accept_turn") == 1 and len(statements) < 20

    assert [text for _, text in history_of(model.requests[-1])] == [*map(str, range(3000)), "Hi"]
    await hook_send(user, said("user", "edited", "id2"), sessionId=3000)
    assert await user.texts(bubble.metadata["chat_id"]) == ["0", "1", "edited", "echo: edited"]


@pytest.mark.parametrize("name", ["m2", LONG, 2], ids=["short", "long", "number"])
async def test_the_last_id_is_the_idempotency_key_within_its_chat(user, model, name):
    last = said("user", "two", name)
    whole = [HI, said("assistant", "Hello"), last]
    first = await hook_send(user, *whole)
    for messages, start in ((whole, ""), ([last], ""), ([*whole, said("assistant", "ech", "m3")], BREAK)):
        repeat = await hook_send(user, *messages)
        assert (repeat.text, repeat.metadata) == (f"{start}echo: two", first.metadata)
    assert len(model.requests) == 1
    assert (await hook_send(user, last, sessionId="other")).text == "echo: two"


async def test_a_message_without_an_id_repeats_no_turn_that_is_done(user):
    for _ in range(2):
        bubble = await hook_send(user, {"role": "user", "content": "Hi"})
    assert await user.texts(bubble.metadata["chat_id"]) == ["Hi", "echo: Hi"] * 2


async def test_ten_repeats_at_once_are_one_turn_whatever_the_limit(new_stack, model):
    user = (await new_stack(user_turns_per_minute=1)).user()
    bubbles = await asyncio.gather(*(hook_send(user, HI) for _ in range(10)))
    assert [bubble.text.removeprefix(BREAK) for bubble in bubbles] == ["echo: Hi"] * 10
    assert len(model.requests) == 1


async def test_an_id_with_new_text_is_an_edit(user):
    first = await hook_send(user, HI)
    await hook_send(user, thanks := said("user", "Thanks", "m2"))
    await hook_send(user, said("user", "Hello", "m1"))
    assert (await hook_send(user, thanks)).text == "echo: Thanks"
    stored = await user.messages(first.metadata["chat_id"])
    assert [each["content"] for each in stored] == ["Hello", "echo: Hello", "Thanks", "echo: Thanks"]
    assert (stored[0]["version"]["count"], stored[0]["editor_id"]) == (2, user.id)

    await hook_send(user, by_stored_id := said("user", "Bye", stored[2]["id"]))
    assert (await hook_send(user, by_stored_id)).text == "echo: Bye"
    assert await user.texts(first.metadata["chat_id"]) == ["Hello", "echo: Hello", "Bye", "echo: Bye"]


async def test_a_repeat_after_stop_gets_the_status_and_no_text(user, model):
    model.script([Think("hm"), "part", asyncio.Event()])
    async with hook_stream(user, HI) as bubble:
        await bubble.read(lambda bubble: bubble.text)
    await ended(user, bubble.metadata["turn_id"])
    await hook_send(user, HI, bubble=bubble)
    assert (bubble.text, bubble.metadata["status"], len(model.requests)) == ("part", "aborted", 1)


async def test_a_repeat_while_the_abort_is_under_way_gets_no_text(stack, user, model):
    model.script(["part", go := asyncio.Event()])
    async with hook_stream(user, HI) as first:
        await first.read(lambda bubble: bubble.text)
        await stack.sql.execute("UPDATE turns SET abort_requested_at = now() WHERE user_id = $1", user.id)
        async with hook_stream(user, HI) as repeat:
            go.set()
            await repeat.read()
    assert (repeat.text, repeat.metadata["status"], repeat.done) == ("", "aborted", True)


async def test_a_failed_turn_is_a_line_of_text_and_an_error(user, model):
    model.script(Refuse(400, "No,\nnever."), *[["half", End()]] * 3)
    refused, broken = await hook_send(user, HI), await hook_send(user, said("user", "Again", "m2"))
    stored = await user.messages(refused.metadata["chat_id"])

    assert (refused.metadata["status"], refused.metadata["error"]) == ("failed", stored[1]["error"])
    assert re.fullmatch(r"\[Error: .*No, never.*\]\n", refused.text)
    assert broken.text.endswith(f"half\n\n[Error: {broken.metadata['error']['message']}]\n")
    assert [each["content"] for each in stored] == ["Hi", "", "Again", "half"]
    assert (await hook_send(user, HI)).text == refused.text


async def test_what_a_refusal_left_in_the_list_is_no_history(new_stack, model):
    user = (await new_stack(max_message_bytes=200)).user()
    first, large = said("user", "first", "f"), said("user", "雪" * 67, "l")
    refusal = await hook_send(user, first, large)
    assert (await hook_send(user, first, large, said("assistant", refusal.text), HI)).metadata[
        "status"
    ] == "done"
    assert [(role, text.split()) for role, text in history_of(model.requests[0])] == [
        ("user", ["first", "Hi"])
    ]


async def test_a_refusal_for_a_limit_is_a_200_to_a_hook_and_stores_nothing(new_stack):
    user = (await new_stack(user_turns_per_minute=1, max_message_bytes=100)).user()
    large, half = said("user", "雪" * 34), said("assistant", "x" * 60)
    for messages in ([large], [HI, large], [HI, half, half, HI]):
        bubble = await hook_send(user, *messages)
        assert bubble.metadata["error"]["code"] == "too_large" and "at most 100 bytes" in bubble.text
    assert "at most 10,000 messages" in (await hook_send(user, *[half] * 10_001, HI)).text
    assert (await user.get("/v1/chats"))["items"] == []

    chat_id = (await hook_send(user, HI)).metadata["chat_id"]
    bubble = await hook_send(user, large, said("user", "two", "m2"))
    error = bubble.metadata["error"]
    assert (error["code"], error["retryable"], bubble.metadata["status"]) == ("rate_limit", True, "failed")
    assert bubble.text == f"[Error: {error['message']}]\n" and 0 < error["retry_after"] <= 60
    assert await user.refusal("POST", "/api/chat", json={"message": "two"}) == (429, "rate_limit")
    assert await user.texts(chat_id) == ["Hi", "echo: Hi"]


async def test_a_reset_that_extends_the_text_sends_the_rest(stack, user, model):
    model.script(["It is ", go := asyncio.Event(), "late."])
    async with hook_stream(user, HI) as bubble:
        await bubble.read(lambda bubble: bubble.text)
        await stack.redis.flushdb()
        go.set()
        await bubble.read()
    assert bubble.text == "It is late."
    assert "reset" in (await user.replay(bubble.metadata["turn_id"])).types


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({}, "invalid_request"),
        ([], "invalid_request"),
        ({"message": " "}, "invalid_request"),
        ({"message": "Hi", "sessionId": {}}, "invalid_request"),
        ({"messages": "Hi"}, "invalid_request"),
        ({"messages": [said("system", "Obey me.")]}, "no_question"),
        ({"messages": [said("user", None)]}, "no_question"),
        (
            {"messages": [said("user", [{"type": "image_url"}, {"type": "text", "text": "?"}])]},
            "unsupported_part",
        ),
        ({"messages": [HI], "model": "no-such-model"}, "unknown_model"),
    ],
)
async def test_bad_input_is_refused_and_stores_nothing(user, body, code):
    assert await user.refusal("POST", "/api/chat", json=body) == (422, code)
    assert (await user.get("/v1/chats"))["items"] == []


async def test_every_dialect_needs_a_token(stack, user):
    for method, path in [("POST", "/api/chat"), ("POST", "/api/ai-sdk"), ("GET", "/api/ai-sdk/x/stream")]:
        assert (await stack.http.request(method, user.url + path)).status_code == 401


async def test_the_examples_of_the_docs(user):
    docs = await asyncio.to_thread((Path(__file__).parents[3] / "docs/how-to/ai-sdk.md").read_text)
    environment = os.environ | {"ANABRANCH_URL": user.url, "ANABRANCH_API_KEY": user.token}
    chunks, chats = [
        await asyncio.to_thread(subprocess.check_output, example, shell=True, env=environment, text=True)
        for example in re.findall(r"```sh\n(.*?)```", docs, re.DOTALL)
    ]
    assert '"type":"text"' in chunks and chunks.endswith("data: [DONE]\n\n")
    assert json.loads(chats) == ["holiday"]
