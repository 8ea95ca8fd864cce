"""A chat stays with the agent that it was handed to, until its user chooses another."""

import asyncio
from itertools import product
from unittest.mock import ANY
from uuid import UUID, uuid4

import pytest

from anabranch.testing.steps import Call
from tests.agent_worker.agents.test_agents import BILLING, SUPPORT, shared_stack, speaker  # noqa: F401
from tests.gateway.test_round_trips import body_for

TO_BILLING = Call("transfer_to_billing")
NAMING_SUPPORT = {
    "/v1/turns": {"agent": "support", "model": "mini"},
    "/v1/chat/completions": {"model": "support"},
    "/v1/responses": {"model": "support"},
    "/api/ag-ui": {"forwardedProps": {"agent": "support"}},
    "/api/ai-sdk": {"agent": "support"},
    "/api/chat": {"agent": "support"},
}


def speakers(model):
    return [*map(speaker, model.requests)]


class Conversation:
    """A client of any protocol, which keeps its own list of messages."""

    def __init__(self, user, route):
        self.user, self.route, self.messages, self.last = user, route, [], {}

    async def ask(self, text, **options):
        self.messages.append({"id": str(uuid4()), "role": "user", "content": text})
        body = body_for(self.route, self.messages, self.last) | options
        response = await self.user.request("POST", self.route, json=body)
        assert response.is_success, response.text
        [chat] = (await self.user.get("/v1/chats"))["items"]
        answer = (await self.user.messages(chat["id"]))[-1]
        self.messages.append({"id": str(uuid4()), "role": "assistant", "content": answer["content"]})
        self.last = {"chat_id": chat["id"], "response_id": f"resp_{UUID(answer['turn_id']).hex}"}


@pytest.mark.parametrize("route", NAMING_SUPPORT)
async def test_naming_the_same_agent_in_every_request_does_not_undo_a_handoff(user, model, route):
    chat = Conversation(user, route)
    model.script(TO_BILLING, "Billing here.")
    for text in ("my bill", "thanks", "one more thing"):
        await chat.ask(text, **NAMING_SUPPORT[route])
    assert speakers(model) == [SUPPORT, BILLING, BILLING, BILLING]


@pytest.mark.parametrize("route", NAMING_SUPPORT)
async def test_switch_agent_returns_to_the_agent_that_handed_off(user, model, route):
    chat, switch = Conversation(user, route), {"agent": "support", "switch_agent": True}
    model.script(TO_BILLING, "Billing here.")
    await chat.ask("my bill", **NAMING_SUPPORT[route])
    await chat.ask("back", **({"forwardedProps": switch} if route == "/api/ag-ui" else switch))
    await chat.ask("and then", **NAMING_SUPPORT[route])
    assert speakers(model) == [SUPPORT, BILLING, SUPPORT, SUPPORT]


@pytest.mark.parametrize("between", [{}, {"agent": "billing"}])
async def test_naming_another_agent_than_the_last_request_did_switches(user, model, between):
    model.script(TO_BILLING, "Billing here.")
    chat_id = (await user.ask("my bill", agent="support")).chat_id
    await user.ask("thanks", chat_id=chat_id, **between)
    await user.ask("my order", chat_id=chat_id, agent="support")
    assert speakers(model) == [SUPPORT, BILLING, BILLING, SUPPORT]


async def test_a_new_version_after_a_handoff_stays_with_the_later_agent(user, model):
    model.script(TO_BILLING, "Billing here.")
    chat_id = (await user.ask("my bill", agent="support")).chat_id
    later = await user.ask("thanks", chat_id=chat_id, agent="support")
    await user.regenerate(later.answer_id, agent="support")
    await user.edit(later.question_id, "many thanks", agent="support")
    await user.regenerate(later.answer_id)
    await user.ask("bye", chat_id=chat_id, agent="support")
    assert speakers(model) == [SUPPORT] + [BILLING] * 6


@pytest.mark.parametrize("edited", [0, 1])
async def test_an_edit_goes_to_the_agent_that_got_the_question(user, model, edited):
    model.script("Hello.", TO_BILLING, "Billing here.")
    first = await user.ask("hello", agent="support")
    turns = [first, await user.ask("my bill", chat_id=first.chat_id)]
    await user.edit(turns[edited].question_id, "my order")
    assert speakers(model)[-2:] == [BILLING, SUPPORT]


@pytest.mark.parametrize(
    ("route", "kept"), [("/v1/chat/completions", 2), *product(["/api/ag-ui", "/api/ai-sdk"], [0, 2])]
)
async def test_an_edit_in_a_clients_list_goes_to_the_agent_that_got_the_question(user, model, route, kept):
    chat = Conversation(user, route)
    model.script("Hello.", TO_BILLING, "Billing here.")
    await chat.ask("hello", **NAMING_SUPPORT[route])
    await chat.ask("my bill")
    del chat.messages[kept:]
    await chat.ask("my order")
    assert speakers(model)[-2:] == [BILLING, SUPPORT]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, BILLING),
        ({"agent": "support"}, BILLING),
        ({"model": "large"}, BILLING),
        ({"agent": "support", "switch_agent": True}, SUPPORT),
        ({"agent": "default"}, (ANY, "scripted")),
    ],
)
async def test_a_queued_send_follows_a_handoff(user, model, options, expected):
    model.script(["One moment.", go_on := asyncio.Event(), TO_BILLING], "Billing here.")
    async with user.start("my bill", agent="support") as first:
        queued = [
            await user.post(
                "/v1/turns", message=text, chat_id=first.chat_id, if_busy="queue", stream=False, **options
            )
            for text in ("and", "also")
        ]
        go_on.set()
    await user.replay(queued[-1]["id"])
    assert speakers(model) == [SUPPORT, BILLING, expected, expected]
