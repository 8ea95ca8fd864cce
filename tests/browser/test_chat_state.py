"""The chat page loses nothing that was typed, and says what has really happened."""

import asyncio

import pytest
from playwright.async_api import expect

from anabranch.testing.steps import Call
from tests.support.attachments import image, images_in
from tests.support.stack import sent
from tests.support.waiting import eventually


@pytest.fixture
def user(cluster, model):
    return cluster.user(org="acme")


def refund(amount):
    return Call("write_note", {"path": "refund.md", "content": f"Refund {amount}."})


async def test_an_edit_outlasts_a_reload(console):
    box = console.page.get_by_label("Edited question")
    await console.ask("One")
    await console.button("Edit").click()
    await box.fill("Uno")
    await console.page.reload()
    await expect(box).to_have_value("Uno")
    await console.button("Ask again").click()
    await expect(console.answers).to_have_text(["echo: Uno"])
    await console.button("Previous version").click()
    await expect(console.questions).to_have_text(["One"])


async def test_a_link_warns_of_a_live_answer_and_deleting_the_chat_keeps_what_was_queued(console, model):
    page = console.page
    model.script(["Slow", asyncio.Event()])
    await console.send("First")
    await expect(console.answers).to_have_text(["Slow"])
    await page.keyboard.type("Second\nThird\n")
    await expect(console.button("Take back")).to_have_count(2)

    await console.button("Share this chat").click()
    await expect(console.dialog).to_contain_text("will never show it")
    await console.button("Close").click()

    await console.button("Delete this chat").click()
    await console.button("Undo").click()
    await console.open("First")
    await expect(console.input).to_have_value("Second\n\nThird")


async def test_a_refund_that_has_run_is_not_forgotten_or_offered_again_in_silence(console, model, look_at):
    page, card = console.page, console.page.locator(".approval")
    model.script(refund(40), [asyncio.Event()], refund(40), "Not again.", "Yes.")
    await page.get_by_label("Agent").select_option("support")
    await console.send("Refund me")
    await expect(console.button("Allow")).to_be_visible()
    await expect(card).not_to_contain_text("already ran")
    await console.input.press("Escape")
    await console.button("Allow").click()
    await eventually(lambda: len(model.requests) == 2)
    await expect(card).to_have_count(0)
    await console.button("Stop").click()
    await console.ended()
    await expect(page.locator(".stopped")).to_have_text("Stopped. What its tools did is not undone.")
    await expect(console.input).to_have_value("")

    await console.button("Regenerate").click()
    await expect(card).to_contain_text("This call already ran in another version")
    await look_at("approval-again", card)
    await page.get_by_label("Reason, if you deny").fill("Paid already")
    await page.reload()
    await console.button("Deny").click()
    await console.ended()
    assert "Paid already" in sent(model.requests[-1])[-1][1]
    await expect(console.answer.locator(".tally")).to_contain_text("2 steps · 1 tool not run ·")

    await console.button("Previous version").click()
    await expect(page.locator(".stopped")).to_be_visible()
    await console.ask("Is it done?")
    assert ("user", "Refund me") in sent(model.requests[-1])


async def test_a_queued_picture_that_a_handoff_hid_from_the_model_gets_a_notice(console, model):
    go_on = asyncio.Event()
    model.script(["Wait", go_on, Call("transfer_to_billing")], "Billing here.", "What picture?")
    await console.page.get_by_label("Agent").select_option("support")
    await console.send("My bill")
    await expect(console.answers).to_have_text(["Wait"])
    await console.pick("Attach files", {"bill.png": image()})
    await console.button("Queue").click()
    await expect(console.button("Take back")).to_be_visible()
    go_on.set()
    await expect(console.answers.last).to_have_text("What picture?")
    assert not images_in(model.requests[-1])
    await expect(console.answer).to_contain_text(
        "The model second takes no images, so it did not see bill.png."
    )


async def test_an_open_chat_follows_what_another_device_does(console, model, user):
    go_on = asyncio.Event()
    await console.ask("First")
    model.script(["From", go_on, " afar"])
    await user.post("/v1/turns", message="Elsewhere", chat_id=console.chat_id, stream=False)
    await expect(console.answers).to_have_text(["echo: First", "From"])
    go_on.set()
    await console.ended()

    await user.call("DELETE", f"/v1/messages/{(await user.messages(console.chat_id))[2]['id']}")
    await expect(console.questions).to_have_text(["First"])
    await user.call("PATCH", f"/v1/chats/{console.chat_id}", json={"title": "Renamed"})
    await expect(console.chats).to_have_text(["Renamed"])
    await user.call("DELETE", f"/v1/chats/{console.chat_id}")
    await expect(console.page.get_by_text("This chat is not here")).to_be_visible()


async def test_a_citation_links_to_the_url_of_its_note(console, model, user):
    await user.call("PUT", "/v1/notes/terms.md?url=https://docs.example/terms", content="Thirty days.")
    model.script(Call("read_note", {"path": "terms.md"}), "Thirty days [source: terms.md].")
    await console.ask("How long?")
    link = console.answer.get_by_role("link", name="terms.md")
    await expect(link).to_have_attribute("href", "https://docs.example/terms")
