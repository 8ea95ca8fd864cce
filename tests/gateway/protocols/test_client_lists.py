"""The model is given the conversation that the client shows, and no turn runs unseen."""

import asyncio

import pytest

from anabranch.testing.steps import Break, Think
from tests.gateway.protocols.ai_sdk import ui_message
from tests.gateway.protocols.helpers import ended, history_of
from tests.gateway.protocols.hook import hook_send, hook_stream, said
from tests.support.waiting import eventually


class ListClient:
    """A front end that keeps a list of messages, and sends the last `window` of them."""

    def __init__(self, user, model, route, ids):
        self.user, self.model, self.route, self.ids = user, model, route, ids
        self.messages, self.window, self.options = [], 100, {}

    async def ask(self, text):
        """The questions that the model was given."""
        self._add("user", text)
        body = {"messages": self.messages[-self.window :], **self.options}
        response = await self.user.request("POST", self.route, json=body)
        assert response.status_code == 200 and f"echo: {text}" in response.text
        self._add("assistant", f"echo: {text}")
        return [text for role, text in history_of(self.model.requests[-1]) if role == "user"]

    def _add(self, role, text):
        message = ui_message(role, text) | {"content": text}
        name = {"random": message["id"], "counted": len(self.messages), "no": None}[self.ids]
        self.messages = [*self.messages, message | {"id": name}]


@pytest.fixture(
    params=[
        ("/api/chat", "random"),
        ("/api/chat", "counted"),
        ("/api/chat", "no"),
        ("/api/ai-sdk", "random"),
    ],
    ids=lambda param: f"{param[0]} with {param[1]} ids",
)
def client(request, user, model):
    return ListClient(user, model, *request.param)


async def test_a_list_that_was_cleared_shortened_or_swapped_is_the_history(client):
    for text in ("one", "two", "three"):
        await client.ask(text)
    first, client.messages = client.messages, []
    assert await client.ask("new") == ["new"]
    assert await client.ask("newer") == ["new", "newer"]

    client.messages = first
    assert await client.ask("four") == ["one", "two", "three", "four"]
    client.messages = first[:2]
    assert await client.ask("2") == ["one", "2"]
    client.messages = []
    client._add("user", "elsewhere")
    client._add("assistant", "Yes.")
    assert await client.ask("here") == ["elsewhere", "here"]

    [chat] = (await client.user.get("/v1/chats"))["items"]
    assert await client.user.texts(chat["id"]) == ["elsewhere", "Yes.", "here", "echo: here"]


@pytest.mark.parametrize("window", [1, 2, 3])
async def test_a_client_that_sends_only_its_newest_messages_goes_on(client, window):
    client.window = window
    for text in ("one", "two", "three"):
        await client.ask(text)
    assert await client.ask("four") == ["one", "two", "three", "four"]


async def test_a_client_may_say_whether_its_list_is_whole(user, model):
    client = ListClient(user, model, "/api/chat", "random")
    await client.ask("one")
    client.messages, client.options = [], {"whole_list": True}
    assert await client.ask("new") == ["new"]
    await client.ask("newer")
    client.window, client.options = 1, {"whole_list": False}
    assert await client.ask("newest") == ["new", "newer", "newest"]


async def stopped(user, model, *messages):
    model.script(["part", asyncio.Event()])
    async with hook_stream(user, *messages) as bubble:
        await bubble.read(lambda bubble: bubble.text)
    assert await ended(user, bubble.metadata["turn_id"]) == "aborted"
    return bubble


async def test_after_stop_the_model_knows_what_to_continue(user, model):
    await stopped(user, model, story := said("user", "A story", "m1"))
    await hook_send(user, story, said("assistant", "part"), said("user", "continue", "m2"))
    assert history_of(model.requests[1]) == [("user", "A story"), ("assistant", "part"), ("user", "continue")]


async def test_so_it_does_if_the_next_message_comes_before_the_hang_up(user, model):
    model.script(["part", asyncio.Event()])
    async with hook_stream(user, said("user", "A story")) as bubble:
        await bubble.read(lambda bubble: bubble.text)
        await hook_send(user, said("user", "continue"))
    assert history_of(model.requests[1]) == [("user", "A story"), ("assistant", "part"), ("user", "continue")]


@pytest.mark.parametrize("name", [None, "m1"])
@pytest.mark.parametrize("meanwhile", [None, "another", "an edit"])
async def test_a_request_that_is_repeated_after_stop_starts_nothing(user, model, name, meanwhile):
    bubble = await stopped(user, model, question := said("user", "A story", name))
    if meanwhile:
        await hook_send(user, said("user", "A poem", name if meanwhile == "an edit" else "m2"))
    chat_id, calls = bubble.metadata["chat_id"], len(model.requests)
    texts = await user.texts(chat_id)

    await hook_send(user, question, bubble=type(bubble)())
    assert (len(model.requests), await user.texts(chat_id)) == (calls, texts)


async def test_a_repeat_without_an_id_may_come_before_the_hang_up(user, model):
    model.script(["part", asyncio.Event()])
    async with hook_stream(user, said("user", "Hi")) as first:
        await first.read(lambda bubble: bubble.text)
        async with hook_stream(user, said("user", "Hi")) as repeat:
            await repeat.read(lambda bubble: bubble.metadata)
    assert repeat.metadata["turn_id"] == first.metadata["turn_id"]


async def test_a_user_may_ask_a_stopped_question_again(stack, user, model):
    await stopped(user, model, question := said("user", "Hi"))
    assert (await hook_send(user, question, said("assistant", "part"), question)).text == "echo: Hi"

    await stack.sql.execute("UPDATE turns SET abort_requested_at = abort_requested_at - interval '1 minute'")
    assert (await hook_send(user, question)).text == "echo: Hi"


async def test_no_break_comes_before_any_text(user, model):
    model.script([Think("hm"), go := asyncio.Event(), "Hello"])
    question = said("user", "Hi", "m1")
    async with hook_stream(user, question) as first, hook_stream(user, question) as repeat:
        await repeat.read(lambda bubble: "reasoning" in bubble.metadata)
        go.set()
        await asyncio.gather(first.read(), repeat.read())
    assert [first.text, repeat.text, (await hook_send(user, question)).text] == ["Hello"] * 3

    model.script(["\n", go := asyncio.Event(), Break()], "Again")
    async with hook_stream(user, said("user", "More", "m2")) as bubble:
        await eventually(lambda: len(model.requests) == 2)
        go.set()
        assert (await bubble.read()).text.strip() == "Again"
