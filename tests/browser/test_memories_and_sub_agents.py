"""What a chat shows of memories and of sub-agents, and private chats."""

import asyncio

import pytest
from playwright.async_api import expect

from anabranch.testing.steps import Call, Refuse, Think
from tests.browser.page import MARKUP
from tests.support.stack import sent


@pytest.fixture
def user(cluster, model):
    return cluster.user(org="lab")


@pytest.fixture
async def console(console):
    await console.page.get_by_label("Agent").select_option("lead")
    return console


async def test_what_was_remembered_stays_out_of_a_private_chat_and_can_be_removed(
    console, model, user, look_at
):
    page, fact = console.page, f"Lives by the Murray. {MARKUP} {'long' * 30}"
    remembered, private = page.locator(".remembered"), page.get_by_label("Private chat")
    model.script(Call("remember", {"fact": fact}), "Noted.")
    await console.ask("I have moved")
    await expect(remembered).to_have_text(f"Remembered: {fact}")
    await look_at("remembered", remembered)

    await console.open("New chat")
    await private.check()
    await page.reload()
    await look_at("private-empty", page.get_by_text("It is still stored"))
    await console.ask("Where do I live?")
    await look_at("private", page.locator(".private-tag"))
    assert "Murray" not in str(model.requests[-1].body)

    await console.open("New chat")
    await expect(private).not_to_be_checked()
    await console.ask("And now?")
    assert "Murray" in str(model.requests[-1].body)

    await console.open("I have moved")
    await console.button(f"Remove the memory: {fact}").press("Enter")
    await expect(remembered).to_have_count(0)
    assert (await user.get("/v1/memories"))["items"] == []

    model.script(Call("remember", {"fact": "Rows."}), "Noted.")
    await console.ask("I row")
    await expect(remembered).to_have_count(1)
    (memory,) = (await user.get("/v1/memories"))["items"]
    await user.delete(f"/v1/memories/{memory['id']}")
    await expect(remembered).to_have_count(0)


async def test_a_sub_agents_card_opens_to_its_own_stream(console, model, look_at):
    page, go_on = console.page, asyncio.Event()
    cards, work = page.locator(".sub-agent > summary"), page.locator(".sub-agent-work")
    replies = {
        "Compare": [
            Call("ask_researcher", {"task": task}) for task in ("What is in Basic?", "What is in Pro?")
        ],
        "What is in Basic?": [Think("I know this."), "Basic has", go_on, " ten seats."],
        "What is in Pro?": Refuse(400, "No such plan."),
    }
    model.respond = lambda body: replies.get(body["messages"][-1]["content"], "Only Basic exists.")
    await console.send("Compare")
    await cards.first.press("Enter")
    await expect(work.locator(".markdown")).to_have_text("Basic has")
    await expect(cards.first).to_contain_text("Working")
    await look_at("sub-agent-live", work)
    go_on.set()
    await console.ended()
    assert "Basic has ten seats." in str(sent(model.requests[-1]))

    await page.reload()
    await expect(cards.locator(".round-number")).to_have_text(["Done", "Failed"])
    await cards.first.click()
    await expect(work.locator(".markdown")).to_have_text("Basic has ten seats.")
    await cards.last.click()
    await look_at("sub-agent-failed", work.get_by_role("alert"))
