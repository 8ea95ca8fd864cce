"""The admins' pages for people, keys, links, settings, models, organisations and webhooks."""

import pytest
from playwright.async_api import expect

from tests.browser.page import MARKUP, UNREACHABLE
from tests.support.client import Client

LONG_NAME = "maximiliane.von-und-zu-hohenzollern/" + "x" * 60 + "@example.com"


@pytest.fixture
def user(cluster, model, org):
    return cluster.user("boss", admin=True, org=org)


def rows(console, name):
    return console.page.get_by_role("list", name=name, exact=True).get_by_role("listitem")


async def confirm(console, action):
    await console.button(action, console.page.locator("dialog.prompt")).click()


async def test_a_user_is_added_given_groups_and_a_key_and_disabled(console, cluster, user, org, look_at):
    page = console.page
    await cluster.user(MARKUP, org=org).get("/v1/me")
    await console.open_admin("Keys")
    await look_at("keys-empty", page.get_by_text("There are no keys."))
    async with console.refusing("GET", "**/v1/users*"):
        await console.open_admin("People")
        await page.get_by_label("Search users").fill("nobody")
        await look_at("people-failing", page.get_by_role("alert"))
    await page.get_by_label("Search users").fill("")

    await console.button("Add a user").press("Enter")
    await page.get_by_label("Name").fill(f" {LONG_NAME} ")
    await page.keyboard.press("Enter")
    # A group that is still in the field is saved too.
    await page.get_by_label("A new group").fill("hr")
    await page.keyboard.press("Enter")
    await page.keyboard.type("hr-leads")
    await console.button("Save groups").click()
    await expect(console.toast).to_have_text("The groups are saved.")
    await page.get_by_label("Label").fill("laptop")
    await look_at("user", console.dialog)
    await console.button("Make the key").click()
    member = Client(cluster.http, user.url, LONG_NAME, await page.get_by_label("The key of").input_value())
    me = await member.get("/v1/me")
    assert (me["user_id"], me["org"], me["admin"], me["groups"]) == (
        LONG_NAME,
        org,
        False,
        ["hr", "hr-leads"],
    )

    await console.button("Disable this user").click()
    await confirm(console, "Disable")
    await look_at("user-disabled", console.button("Enable"))
    assert await member.refusal("GET", "/v1/me") == (403, "user_disabled")
    await console.button("Close").click()
    await expect(rows(console, "Users").locator("strong")).to_have_text([MARKUP, "boss", LONG_NAME])
    await look_at("people", rows(console, "Users").get_by_text("disabled"))

    await console.open_admin("Keys")
    await look_at("keys", rows(console, "Keys"))
    await console.button("Make a key").click()
    await console.dialog.get_by_label("User").select_option("boss")
    await look_at("new-key", console.dialog)
    await console.button("Close").click()
    await expect(page.get_by_label("User")).to_have_count(1)
    await page.get_by_label("User").select_option(LONG_NAME)
    await page.get_by_role("button", name="Revoke").click()
    await confirm(console, "Revoke")
    await expect(page.get_by_text("There are no keys.")).to_be_visible()
    assert await member.refusal("GET", "/v1/me") == (401, "invalid_key")


async def test_an_admin_sets_the_organisations_settings_links_and_models(
    console, cluster, user, org, model, look_at
):
    page, ada = console.page, cluster.user(LONG_NAME, org=org)
    await ada.post(f"/v1/chats/{(await ada.ask('Hi')).chat_id}/shares", audience="anyone")
    await console.open_admin("Settings")
    await page.get_by_label("Allow links for anyone").uncheck()
    await page.get_by_label("Days to keep idle chats").fill("90")
    await user.call("PUT", f"/v1/orgs/{org}", json={"support_access": True})
    await console.button("Save").click()
    await confirm(console, "Save and erase")
    await look_at("settings", console.toast)
    stored = await user.get(f"/v1/orgs/{org}")
    assert (stored["public_shares"], stored["retention_days"], stored["support_access"]) == (False, 90, True)

    await console.open_admin("Links")
    await look_at("links", page.get_by_text("while public links are off"))
    await console.button("Revoke").click()
    await confirm(console, "Revoke")
    await look_at("links-empty", page.get_by_text("Nobody shares a chat."))

    await console.open_admin("Models")
    await console.button("Add a model").click()
    await page.get_by_label("Name", exact=True).fill("ours")
    await page.get_by_label("Base URL").fill(model.url)
    await page.get_by_label("The provider's key").fill("the-tenants-key")
    async with console.failing("PUT", "**/v1/models/*"):
        await console.button("Save").click()
        await look_at("model-failing", page.get_by_text(UNREACHABLE))
    await console.button("Save").click()
    await expect(console.button("Edit ours")).to_be_visible()
    await user.call("PUT", "/v1/models/ours", json={"base_url": model.url, "max_output_tokens": 77})
    await page.reload()
    await console.button("Edit ours").click()
    await page.get_by_label("The provider's id").fill("large-2")
    await console.button("Save").click()
    await look_at("models", console.toast)
    await ada.ask("Hi", model="ours")
    assert (model.requests[-1].body["model"], model.requests[-1].body["max_tokens"]) == ("large-2", 77)


async def test_another_admins_changes_show_without_a_reload(console, cluster, org):
    colleague = cluster.user("colleague", admin=True, org=org)
    await console.open_admin("People")
    await expect(rows(console, "Users")).to_have_count(1)
    await colleague.call("PATCH", "/v1/users/leaver", json={"disabled": True})
    await expect(rows(console, "Users").last).to_contain_text("disabled")

    await console.open_admin("Agents")
    await expect(rows(console, "Agents")).to_have_count(1)
    await colleague.call("PUT", "/v1/agents/desk", json={"prompt": "Be brief."})
    await expect(console.page.get_by_role("link", name="desk")).to_be_visible()

    await console.open("Notes")
    await expect(console.page.get_by_text("No notes yet.")).to_be_visible()
    await colleague.call("PUT", "/v1/notes/@org/terms.md", content="Thirty days.")
    await expect(console.button("@org/terms.md")).to_be_visible()


async def test_the_operators_organisation_stays_chosen(visit, operator, cluster, org, receiver, look_at):
    root = await visit(f"{operator.url}/#key={operator.token}")
    page = root.page
    await root.open_admin("Settings")
    await expect(page.get_by_text("Choose an organisation above.")).to_be_visible()
    await root.open_admin("Organisations")
    await root.button("Add an organisation").click()
    await page.get_by_label("Id", exact=True).fill(org)
    await page.keyboard.press("Enter")
    await look_at("people-empty", page.get_by_text("There are no users yet."))
    ada = cluster.user("ada", org=org)
    turn = await ada.ask("Hi")
    await page.reload()
    for tab in (root, await root.another_tab()):
        await expect(rows(tab, "Users").locator("strong")).to_have_text(["ada"])

    await ada.call("PUT", f"/v1/messages/{turn.answer_id}/feedback", json={"rating": "up"})
    await receiver.next("feedback.created", org=org)
    await root.open_admin("Webhooks")
    await rows(root, "Deliveries").get_by_text("feedback.created to app").click()
    await look_at("webhooks", rows(root, "Deliveries").get_by_text(turn.chat_id))
    receiver.accepted.clear()
    await rows(root, "Deliveries").get_by_role("button", name="Send").click()
    await receiver.next("feedback.created", org=org)

    await root.open_admin("Organisations")
    await look_at("organisations", root.button(f"Open {org}"))
    await root.open_admin("Settings")
    await root.button("Erase this organisation").click()
    await page.get_by_label("Type its id").fill(org)
    await page.keyboard.press("Enter")
    await expect(root.toast).to_have_text(f"{org} is erased.")
    assert await operator.refusal("GET", f"/v1/orgs/{org}") == (404, "not_found")


async def test_the_rating_dialog_says_when_admins_can_read_every_chat(visit, cluster, user, org, look_at):
    ada = await visit(f"{user.url}/#key={cluster.user('ada', org=org).token}")
    consent = ada.page.get_by_label("Let admins read this chat")
    await ada.ask("Hello")
    await ada.button("Bad answer").click()
    await ada.button("Add a comment").click()
    await expect(consent).to_be_visible()
    await ada.button("Close").click()

    await user.call("PUT", f"/v1/orgs/{org}", json={"support_access": True})
    await ada.button("Add a comment").click()
    await look_at("comment-open-to-admins", ada.dialog.get_by_text("lets its admins read your chats"))
    await expect(consent).to_have_count(0)
