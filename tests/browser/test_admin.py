"""The admins' pages: usage, limits, feedback and the audit log."""

import csv
import io

import pytest
from playwright.async_api import expect

from tests.browser.page import MARKUP, UNREACHABLE


@pytest.fixture
def user(cluster, model, org):
    return cluster.user("boss", admin=True, org=org)


def column(console, number):
    return console.page.locator(f"tbody td:nth-child({number})")


async def saved_rows(console):
    _, content = await console.saved(console.button("Save as CSV"))
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


async def open_after_a_failure(console, tab, pattern):
    """Open a tab while its request fails. It must say so, and then recover by itself."""
    async with console.failing("GET", pattern):
        await console.open_admin(tab)
        await expect(console.page.get_by_role("alert")).to_have_text(f"{UNREACHABLE} Trying again…")
    await expect(console.page.get_by_role("alert")).to_have_count(0)


async def test_usage_is_grouped_as_the_admin_chooses_and_saved_as_csv(console, cluster, org):
    ada, bob = (cluster.user(name, org=org) for name in ("ada", "bob"))
    turns = [await ada.ask("word " * 200), await ada.ask("word " * 100, model="second"), await bob.ask("Hi")]
    await cluster.user("eve", org="elsewhere").ask("Hi")
    tokens = [turn.result["usage"]["total_tokens"] for turn in turns]
    await open_after_a_failure(console, "Usage", "**/v1/usage?*")
    await expect(column(console, 1)).to_have_text(["ada", "bob"])
    await expect(console.page.locator(".figures dd").first).to_have_text(f"{sum(tokens):,}")

    for name in ("Agent", "Model"):
        await console.button(name).press("Enter")
    await expect(column(console, 2)).to_have_text(["default"] * 3)
    await expect(column(console, 3)).to_have_text(["scripted", "second", "scripted"])
    assert [(row["user"], int(row["total_tokens"])) for row in await saved_rows(console)] == list(
        zip(["ada", "ada", "bob"], tokens, strict=True)
    )
    await console.page.get_by_label("Period").select_option("Last month")
    await expect(console.page.get_by_text("No model was used")).to_be_visible()


async def test_the_operator_limits_an_organisation_and_its_admin_a_member(
    console, visit, cluster, operator, org
):
    ada = cluster.user("ada", org=org)
    used = (await ada.ask("Hi")).result["usage"]["total_tokens"]
    root = await visit(f"{operator.url}/#key={operator.token}")
    await root.open_admin("Usage")
    await root.button("Organisation").click()
    await root.page.get_by_role("combobox", name="Organisation").select_option(org)
    await expect(column(root, 1)).to_have_text([org])

    await root.open_admin("Limits")
    await root.page.get_by_role("spinbutton", name="Tokens a day").fill("5000")
    await root.page.get_by_role("spinbutton", name="Notes and files").fill("1.5")
    await root.page.keyboard.press("Enter")
    await expect(root.toast).to_have_text("The limits are saved.")
    assert (await operator.get(f"/v1/orgs/{org}/limits"))["note_bytes"] == 1.5 * 2**20

    page, left = console.page, console.page.get_by_role("list", name="What is left")
    await open_after_a_failure(console, "Limits", "**/limits")
    await expect(left).to_contain_text(f"{5000 - used:,} left of 5,000")
    await expect(left).to_contain_text("the organisation's shared limit, set by the operator")
    await expect(console.button("Save")).to_have_count(0)
    await page.get_by_label("User").select_option("ada")
    await page.get_by_role("spinbutton", name="Tokens a day").fill("1")
    await page.get_by_role("spinbutton", name="Answers at once").fill("100000")
    await page.get_by_label("Only some models", exact=True).check()
    await page.get_by_label("offline").uncheck()
    async with console.failing("PUT", "**/limits?*"):
        await console.button("Save").click()
        await expect(page.get_by_role("alert")).to_have_text(UNREACHABLE)
    await console.button("Save").click()
    await expect(left.get_by_role("listitem").first).to_contain_text("0 left of 1")
    await expect(left.get_by_role("listitem").first).to_contain_text("a personal limit, set by an admin")
    await expect(page.get_by_text("Not in force")).to_contain_text("which is the server's default")
    await expect(left.get_by_role("listitem").last).to_have_text("Modelsscripted, second, small")
    assert await ada.refusal("POST", "/v1/turns", json={"message": "More"}) == (429, "token_limit")

    await console.open("Usage")
    await expect(left).to_contain_text(f"{5000 - used:,} left of 5,000")


async def test_models_cannot_be_limited_until_they_have_loaded(console, cluster, org):
    """The choice starts with all the models. If it started with none, saving it would forbid them all."""
    await cluster.user("ada", org=org).get("/v1/me")
    page, only_some = console.page, console.page.get_by_label("Only some models", exact=True)
    async with console.failing("GET", "**/v1/models?all=*"):
        await console.open_admin("Limits")
        await page.get_by_label("User").select_option("ada")
        await expect(console.button("Save")).to_be_visible()
        await expect(only_some).to_have_count(0)
        await expect(page.get_by_role("alert")).to_have_text(f"{UNREACHABLE} Trying again…")
    await only_some.check()
    await expect(page.get_by_label("scripted")).to_be_checked()


async def test_feedback_and_the_audit_log_are_listed_and_filtered(console, cluster, org):
    page, ada = console.page, cluster.user("ada", org=org)
    for feedback in ({"rating": "up"}, {"rating": "down", "comment": MARKUP}):
        turn = await ada.ask("Hi")
        await ada.call("PUT", f"/v1/messages/{turn.answer_id}/feedback", json=feedback)
    share = await ada.post(f"/v1/chats/{turn.chat_id}/shares")
    await ada.delete(f"/v1/shares/{share['id']}")

    ratings = page.get_by_role("list", name="Ratings").get_by_role("listitem")
    await open_after_a_failure(console, "Feedback", "**/v1/feedback?*")
    await expect(ratings.locator(".tag")).to_have_text(["bad", "good"])
    await console.button("Bad").click()
    await expect(ratings).to_have_count(1)
    await expect(ratings).to_contain_text(f"{MARKUP}ada · default · scripted")
    assert [row["comment"] for row in await saved_rows(console)] == [MARKUP]

    await open_after_a_failure(console, "Audit log", "**/v1/audit?*")
    await expect(column(console, 3)).to_have_text(["Revoked a link", "Shared a chat"])
    await page.get_by_label("Action").select_option("Shared a chat")
    await expect(page.locator("tbody td:not(:first-child)")).to_have_text(
        ["ada", "Shared a chat", share["id"]]
    )
