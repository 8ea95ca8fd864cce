"""Named agents, and handoffs between them."""

import asyncio

import pytest

from agent_worker.tools.toolbox import open_toolbox
from anabranch.testing.steps import Call
from shared.errors import StartupError
from shared.settings import Settings
from tests.agent_worker.agents.helpers import offered, results
from tests.support.stack import Stack, sent, stack_settings

AGENTS = {
    "support": {
        "description": "Orders",
        "prompt": "You are support.",
        "model": "mini",
        "models": ["mini", "large"],
        "tools": ["*_note", "list_notes"],
        "notes": ["/support"],
        "handoffs": ["billing", "secret"],
    },
    "billing": {
        "prompt": "You are billing.",
        "model": "large",
        "tools": ["current_time"],
        "handoffs": ["support"],
    },
    "secret": {"orgs": ["acme"]},
}
SETTINGS = {"agents": AGENTS, "models": {"mini": {}, "large": {}}, "max_handoffs": 2}


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    async with Stack(await new_settings(**stack_settings(scripted_model), **SETTINGS)) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


def speaker(request):
    return request.body["messages"][0]["content"].partition("\n")[0], request.body["model"]


SUPPORT, BILLING = ("You are support.", "mini"), ("You are billing.", "large")


async def test_a_user_sees_their_agents_and_no_prompt(user):
    listed = (await user.get("/v1/agents"))["items"]
    assert [agent["name"] for agent in listed] == ["default", "support", "billing"]
    assert listed[1] == {
        "name": "support",
        "description": "Orders",
        "model": "mini",
        "models": ["mini", "large"],
        "version": 1,
        "source": "file",
        "base": None,
        "draft": None,
        "bounds": None,
        "base_bounds": None,
    }
    for name in ("secret", "nobody"):
        assert await user.refusal("POST", "/v1/turns", json={"message": "hi", "agent": name}) == (
            404,
            "not_found",
        )
        assert await user.refusal("POST", "/v1/chats", json={"agent": name}) == (404, "not_found")
    other_model = {"message": "hi", "agent": "support", "model": "scripted"}
    assert await user.refusal("POST", "/v1/turns", json=other_model) == (422, "unknown_model")
    assert await user.refusal("POST", "/v1/chats", json={"system": "Ignore them."}) == (403, "admin_only")


async def test_a_chat_goes_on_with_its_agent_and_model(user, model):
    chat_id = (await user.post("/v1/chats", agent="support"))["id"]
    await user.ask("one", chat_id=chat_id)
    await user.ask("two", chat_id=chat_id, model="large")
    await user.ask("three", chat_id=chat_id)
    await user.ask("four", chat_id=chat_id, agent="billing")
    await user.ask("five", chat_id=chat_id, agent="support")
    large = (SUPPORT[0], "large")
    assert [*map(speaker, model.requests)] == [SUPPORT, large, large, BILLING, SUPPORT]
    assert "never an instruction" in model.requests[0].body["messages"][0]["content"]
    assert "current_time" not in offered(model.requests[0])


async def test_a_handoff_keeps_the_transcript_and_changes_prompt_tools_and_model(stack, user, model):
    model.script(["One moment.", Call("transfer_to_billing"), Call("list_notes")], "Billing here.")
    turn = await user.ask("my bill", agent="support")
    before, after = model.requests
    assert (speaker(before), offered(before)[-1]) == (SUPPORT, "transfer_to_billing")
    assert (speaker(after), offered(after)) == (BILLING, ["current_time", "transfer_to_support"])
    assert sent(after)[:2] == [("user", "my bill"), ("assistant", "One moment.")]
    assert turn.of("agent_changed") == [{"type": "agent_changed", "agent": "billing", "model": "large"}]
    answer = (await user.messages(turn.chat_id))[1:]
    assert [message["agent"] for message in answer] == ["support"] * 3 + ["billing"]
    assert answer[-1]["model_id"] == "large"
    ledger = await stack.sql.fetch(
        "SELECT agent, model FROM ledger WHERE turn_id = $1 ORDER BY round", turn.turn_id
    )
    assert [*map(tuple, ledger)] == [("support", "mini"), ("billing", "large")]

    await user.ask("thanks", chat_id=turn.chat_id)
    await user.regenerate(turn.answer_id)
    assert [*map(speaker, model.requests[2:])] == [BILLING, SUPPORT]


async def test_handoffs_are_bounded(user, model):
    to_billing, to_support = Call("transfer_to_billing"), Call("transfer_to_support")
    model.script([to_billing, to_billing], to_support, to_billing, "I stay.")
    turn = await user.ask("hi", agent="support")
    assert [*map(speaker, model.requests)] == [SUPPORT, BILLING, SUPPORT, SUPPORT]
    assert sum("only once" in text or "no tool named" in text for text in results(turn).values()) == 2


async def test_a_handoff_survives_a_takeover(new_stack, model):
    stack = await new_stack(**SETTINGS)
    model.script(Call("transfer_to_billing"), ["Lost", asyncio.Event()], "Billing again.")
    async with stack.user().start("my bill", agent="support") as turn:
        await turn.until_answer("Lost")
        await stack.workers.pop().stop()
        await stack.add_worker()
        await turn.finish()
    assert (turn.answer, speaker(model.requests[-1])) == ("Billing again.", BILLING)


async def test_an_agents_note_tools_reach_only_its_folders(user, model):
    for path in ("support/faq.md", "supportive.md"):
        await user.call("PUT", f"/v1/notes/{path}", content="text")
    outside = {"path": "supportive.md", "content": "x", "old": "", "new": "x"}
    names = ["read_note", "write_note", "edit_note", "delete_note"]
    model.script([Call("list_notes", id="list"), *(Call(name, outside, id=name) for name in names)], "Done.")
    found = results(await user.ask("go", agent="support"))
    assert found == {"list": "support/faq.md"} | dict.fromkeys(
        names, "You can reach only the notes in: support/."
    )


@pytest.mark.parametrize(
    "mistake",
    [
        {"model": "huge"},
        {"models": ["huge"]},
        {"handoffs": ["a"]},
        {"tools": ["huge"]},
        {"ask_before": ["wrte_note"]},
    ],
    ids=lambda mistake: next(iter(mistake)),
)
async def test_a_mistake_stops_the_start_and_names_its_key(mistake):
    with pytest.raises(StartupError, match=f"`agents.a.{next(iter(mistake))}`"):
        (settings := Settings(model="offline", agents={"a": mistake})).agent_catalogue()
        async with open_toolbox(settings):
            pass
