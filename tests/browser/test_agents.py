"""Agents, approvals, undo, attachments, queued sends and thumbs."""

import asyncio

import pytest
from playwright.async_api import expect

from anabranch.testing.steps import Call
from tests.browser.page import MARKUP, UNREACHABLE
from tests.support.attachments import image, images_in, text_in
from tests.support.stack import sent


@pytest.fixture
def user(cluster, model):
    return cluster.user(org="acme")


def write(path, content="Text."):
    return Call("write_note", {"path": path, "content": content})


async def test_the_chat_is_marked_where_the_user_or_a_handoff_changes_the_agent(console, model):
    page, marks = console.page, console.page.locator(".mark strong")
    agent, chosen_model = page.get_by_label("Agent"), page.get_by_label("Model")
    await console.ask("Hello")
    await agent.select_option("support")

    async with console.refusing("POST", "**/v1/turns"):
        await console.input.fill("My bill")
        await console.input.press("Enter")
        await expect(page.get_by_role("alert")).to_have_text("Refused for the test.")
    await expect(agent).to_have_value("support")

    model.script(Call("transfer_to_billing"), "It is paid.")
    await console.ask("My bill")
    assert "You help our customers." in model.requests[1].body["messages"][0]["content"]
    for is_reloaded in (False, True):
        if is_reloaded:
            await page.reload()
        await expect(marks).to_have_text(["support", "billing"])
        await expect(agent).to_have_value("billing")
        await expect(chosen_model.locator("option")).to_have_text(["second", "small"])

    await console.ask("Thanks")
    await expect(console.answer.locator(".tally")).to_contain_text("billing v1 · second")
    await expect(marks).to_have_count(2)
    await console.button("Regenerate").first.click()
    await expect(console.answer.locator(".tally")).to_contain_text("default v1 · scripted")
    await expect(marks).to_have_count(0)


async def test_an_approval_outlasts_a_reload_and_is_settled_in_any_tab(console, model, user):
    page, cards = console.page, console.page.locator(".approval")
    disguised = '{"id": 12345678901234567891, "path": "b.md", "content": "pay \\u202eevil"}'
    model.script([write("a.md", MARKUP), Call("write_note", disguised)], "One is saved.")
    await page.get_by_label("Agent").select_option("support")
    await expect(page.get_by_text("Answers questions on orders")).to_be_visible()
    await console.send("Save both")
    await expect(cards).to_have_count(2)
    await page.reload()
    await expect(cards.locator("pre")).to_have_text(
        [f'{{ "path": "a.md", "content": "{MARKUP}" }}', f"{{ {disguised[1:-1]} }}"]
    )

    async with console.failing("POST", "**/resume"):
        await console.button("Allow").first.click()
        await expect(console.toast).to_have_text(UNREACHABLE)
    assert (await user.get("/v1/notes"))["items"] == []

    other = await console.another_tab()
    await other.button("Allow").first.press("Enter")
    await expect(cards).to_have_count(1, timeout=10_000)
    await page.get_by_label("Reason, if you deny").fill("Wrong file")
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    for tab in (console, other):
        await expect(tab.answers).to_have_text(["One is saved."])
        await expect(tab.page.locator(".approval")).to_have_count(0)
    await expect(console.input).to_be_focused()
    assert "Wrong file" in sent(model.requests[-1])[-1][1]
    assert [note["path"] for note in (await user.get("/v1/notes"))["items"]] == ["a.md"]


async def test_undo_restores_the_notes_of_a_turn_but_for_one_changed_since(console, model, user):
    changes, undo = console.page.locator(".note-changes p"), console.button("Undo the changes to notes")
    model.script([write("a.md"), write("b.md")], "Saved.")
    await console.ask("Save both")
    await expect(changes).to_have_text("Changed 2 notes: a.md, b.md")
    await user.call("PUT", "/v1/notes/b.md", content="Mine now.")
    async with console.failing("POST", "**/undo"):
        await undo.click()
        await expect(console.toast).to_have_text(UNREACHABLE)

    await undo.press("Enter")
    await expect(console.toast).to_have_text(
        "Deleted a.md, which this answer had created. Not undone, because of a later change: b.md."
    )
    await expect(changes).to_have_text("Changed 1 note: b.md")
    assert [note["path"] for note in (await user.get("/v1/notes"))["items"]] == ["b.md"]


async def test_files_are_attached_by_button_paste_and_drop(console, model):
    page, names = console.page, ["photo.png", "pasted.txt", "<img src=x>.txt"]
    drafted = page.locator(".composer").get_by_role("list", name="Attachments").locator(".clipped")
    asked = console.question.locator(".clipped")
    await console.pick("Attach files", {"photo.png": image(), "run.exe": b"MZ"})
    await expect(page.get_by_role("alert")).to_contain_text("run.exe: It is not attached. Files of this type")
    await console.button("Dismiss run.exe").click()
    await console.paste({names[1]: "Pasted words."})
    await console.drop({names[2]: "Dropped words.", "unwanted.txt": "Unwanted words."}, onto=".composer")
    await console.button("Remove unwanted.txt").click()
    await page.reload()
    await expect(drafted).to_have_text(names)

    await page.get_by_label("Model").select_option("second")
    await console.input.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("takes no images")
    await expect(drafted).to_have_text(names)

    model.script("I see.", "Less now.")
    await page.get_by_label("Model").select_option("scripted")
    await console.input.press("Enter")
    await console.ended()
    await expect(asked).to_have_text(names)
    await expect(drafted).to_have_count(0)
    await expect(page.locator("main img, .chat-list img")).to_have_js_property("naturalWidth", 40)
    told = text_in(model.requests[0])
    assert ("Pasted words." in told, "Dropped words." in told, "Unwanted" in told) == (True, True, False)
    assert len(images_in(model.requests[0])) == 1
    assert await console.saved(page.get_by_title("Save photo.png")) == ("photo.png", image())

    await console.button("Edit").click()
    await console.button("Remove photo.png").click()
    await console.button("Ask again").click()
    await expect(console.answers).to_have_text(["Less now."])
    await expect(asked).to_have_text(names[1:])


async def test_a_message_sent_during_an_answer_is_queued_and_can_be_taken_back(console, model):
    page, go_on = console.page, asyncio.Event()
    queued = page.get_by_role("list", name="Queued messages").locator(".clipped")
    model.script(["Slow", go_on])
    await console.send("First")
    await expect(console.answers).to_have_text(["Slow"])

    async with console.failing("POST", "**/v1/turns"):
        await console.input.fill("Second")
        await console.button("Queue").click()
        await expect(console.toast).to_have_text(UNREACHABLE)
    await expect(console.input).to_have_value("Second")
    await console.input.press("Enter")
    await page.keyboard.type("Third\nFourth\n")
    await expect(queued).to_have_text(["Second", "Third", "Fourth"])

    await page.reload()
    await console.button("Take back").nth(1).click()
    await expect(queued).to_have_text(["Second", "Fourth"])
    await expect(console.input).to_have_value("Third")
    go_on.set()
    await expect(console.answers).to_have_text(["Slow", "echo: Second", "echo: Fourth"])
    await expect(queued).to_have_count(0)


async def test_an_answer_is_rated_with_a_comment_and_the_rating_taken_back(console, user):
    page, good, bad = console.page, console.button("Good answer"), console.button("Bad answer")

    async def stored():
        return (await user.messages(console.chat_id))[-1]["feedback"]

    await console.ask("Hello")
    await good.click()
    await expect(good).to_have_attribute("aria-pressed", "true")
    await bad.press("Enter")
    await expect(good).to_have_attribute("aria-pressed", "false")
    await console.button("Add a comment").press("Enter")
    await expect(page.get_by_label("Comment", exact=True)).to_be_focused()
    await page.keyboard.type("Too short")
    await page.get_by_label("Let admins read this chat").check()
    async with console.failing("PUT", "**/feedback"):
        await console.button("Save").click()
        await expect(console.dialog.get_by_role("alert")).to_have_text(UNREACHABLE)
    await console.button("Save").click()
    await expect(console.button("Edit your comment")).to_be_focused()
    assert await stored() == {"rating": "down", "comment": "Too short", "share": True}

    await page.reload()
    await expect(bad).to_have_attribute("aria-pressed", "true")
    await bad.click()
    await expect(bad).to_have_attribute("aria-pressed", "false")
    assert await stored() is None
