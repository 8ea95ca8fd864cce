"""The admins' pages for agents: drafts, trying one, publishing, rolling back, inspection and replay."""

import pytest
from playwright.async_api import expect

from anabranch.testing.steps import Call
from tests.browser.page import MARKUP


@pytest.fixture
def user(cluster, model, org):
    return cluster.user("boss", admin=True, org=org)


def last_prompt(model):
    return str(model.requests[-1].body["messages"][0]["content"])


async def test_a_draft_is_tried_published_and_rolled_back(console, cluster, user, org, model, look_at):
    page, ada = console.page, cluster.user("ada", org=org)
    prompt = page.get_by_label("Prompt")
    await user.call("PUT", "/v1/agents/desk", json={"prompt": "Refund within 30 days. Be brief."})
    await console.open_admin("Agents")
    await console.button("Add an agent").click()
    await page.get_by_label("Name").fill("returns-" + "x" * 40)
    await page.keyboard.press("Enter")
    await look_at("agent-new", page.get_by_text("Members do not have it."))
    await console.open_admin("Agents")
    await look_at("agents", page.get_by_text("draft 1"))

    await page.get_by_role("link", name="desk").click()
    await prompt.fill("Refund within 60 days. Be brief.")
    await page.get_by_label("Only some tools", exact=True).check()
    await page.get_by_label("delete_note").uncheck()
    await page.reload()
    await expect(prompt).to_have_value("Refund within 60 days. Be brief.")
    await look_at("agent-unsaved", console.button("Discard"))
    await console.button("Save").click()
    await expect(page.get_by_role("heading", name="Try desk@2")).to_be_visible()
    model.script("Within **60** days.")
    await console.ask("How long do I have?")
    assert "60 days" in last_prompt(model) and "delete_note" not in str(model.requests[-1].body["tools"])
    await look_at("agent-edit", console.answer)
    await ada.ask("Hi", agent="desk")
    assert "30 days" in last_prompt(model)

    await console.button("Publish version 2").click()
    await expect(console.dialog.locator("del, ins").nth(1)).to_have_text("60")
    await look_at("agent-publish", console.dialog)
    await console.button("Publish", console.dialog).click()
    await expect(page.get_by_text("Members have version 2.")).to_be_visible()
    turn = await ada.ask("Hi", agent="desk")
    assert "60 days" in last_prompt(model)
    await ada.call("PUT", f"/v1/messages/{turn.answer_id}/feedback", json={"rating": "down"})

    await console.button("Versions").click()
    versions = page.get_by_role("list", name="Versions").get_by_role("listitem")
    await expect(versions).to_contain_text(["0 good, 1 bad · 2 model calls", "0 good, 0 bad · 1 model call"])
    await look_at("agent-versions", versions.first)
    await console.button("Roll back to version 1").click()
    await user.call("PUT", "/v1/agents/desk", json={"prompt": "Published meanwhile."})
    await expect(console.dialog).to_contain_text("differs from version 3")
    await console.button("Roll back", console.dialog).click()
    await expect(page.get_by_role("alert")).to_contain_text("Someone has just changed this agent.")
    await console.button("Roll back", console.dialog).click()
    await expect(page.get_by_text("Members have version 1.")).to_be_visible()
    await ada.ask("Hi", agent="desk")
    assert "30 days" in last_prompt(model)

    await console.button("Withdraw").click()
    await console.button("Withdraw", console.dialog).click()
    await expect(page.get_by_text("Members do not have it.")).to_be_visible()
    await expect(console.button("Publish version 1")).to_be_visible()


@pytest.mark.parametrize("as_operator", [False, True])
async def test_a_bad_rating_is_inspected_and_replayed(
    visit, cluster, user, operator, org, model, look_at, as_operator
):
    console = await visit(f"{user.url}/#key={(operator if as_operator else user).token}")
    page, ada = console.page, cluster.user("ada", org=org)
    await user.call("PUT", "/v1/agents/desk", json={"prompt": "Refuse refunds."})
    await user.call("PUT", "/v1/agents/desk?draft=true", json={"prompt": "Grant refunds."})
    model.script("Not for you.", Call("list_notes"), "No refund.")
    for question, share in {"A secret": False, f"Refund {MARKUP}": True}.items():
        turn = await ada.ask(question, agent="desk")
        rating = {"rating": "down", "comment": "It was no help at all. " * 4, "share": share}
        await ada.call("PUT", f"/v1/messages/{turn.answer_id}/feedback", json=rating)

    await console.open_admin("Feedback")
    if as_operator:
        await page.get_by_label("Organisation").select_option(org)
    await look_at("feedback", page.get_by_text("not shared"))
    await console.button("Inspect").click()
    sent = console.dialog.locator("details[open]")
    for text in ("Refuse refunds.", f"Refund {MARKUP}", "list_notes", "No refund."):
        await expect(sent).to_contain_text(text)
    await look_at("inspection", sent)
    await console.button("Close").click()

    model.script("Yes, **refunded**.")
    await console.button("Replay").click()
    await console.button("Replay 1 turn").click()
    sides = page.locator(".replay-side")
    await expect(sides.locator(".markdown")).to_have_text(["No refund.", "Yes, refunded."])
    await expect(sides).to_contain_text(["desk@1", "desk@2"])
    await expect(sides.first).to_contain_text(f"cost {turn.result['usage']['cost']:.2f}")
    assert "Grant refunds." in last_prompt(model)
    await look_at("replay", page.get_by_text("Of 1 turn: 1 answered differently."))
    looks = [entry["action"] for entry in (await user.get("/v1/audit"))["items"]]
    assert (looks.count("turn.inspect"), looks.count("replay.download")) == (1, 1)
