import pytest
from playwright.async_api import expect

from tests.support.scripted_model import Call

PASSAGE = "Only the sender closes a channel."


@pytest.fixture(scope="module")
def services():
    return "gateway", "worker", "indexer"


async def indexed(console):
    await expect(console.page.get_by_role("region", name="Index")).to_contain_text("1 note · 1 passage")


async def test_a_dropped_note_is_found_and_cited(console, model):
    page = console.page
    await console.open("Notes")
    await page.get_by_label("Tags for the upload").fill("go, work")
    await console.drop("go 提示.md", PASSAGE)
    await indexed(console)
    await expect(page.get_by_role("list", name="Notes").locator(".tag")).to_have_text(["go", "work"])
    await page.get_by_label("Try a search").fill("channel")
    await expect(page.get_by_role("list", name="Search results")).to_contain_text(PASSAGE)

    model.script(Call("search_notes", {"query": "channel"}), "The sender does [source: go 提示.md].")
    await console.open("New chat")
    await console.ask("Who closes a channel?")
    await console.button("go 提示.md", console.answers).click()
    await expect(page.get_by_role("dialog", name="go 提示.md")).to_contain_text(PASSAGE)
    await page.keyboard.press("Escape")

    await page.get_by_label("Model").select_option("offline")
    await expect(page.get_by_text("is not a language model: it only quotes")).to_be_visible()
    await console.ask("channel")
    await expect(console.answers.last).to_contain_text(PASSAGE)


async def test_a_note_survives_an_overwrite_a_delete_and_a_rebuild(console, user):
    page = console.page
    for text in (PASSAGE, "Overwritten."):
        await user.call("PUT", "/v1/notes/a.md", content=text)
    await console.open("Notes")
    await console.button("a.md").click()
    await console.button("Revisions").click()
    await console.button("Restore").click()
    await console.button("Text").click()
    await expect(page.get_by_role("dialog")).to_contain_text(PASSAGE)
    await console.button("Close").click()

    await console.button("Delete a.md").click()
    await expect(page.get_by_text("No notes yet.")).to_be_visible()
    await console.button("Deleted").click()
    await console.button("Restore a.md").click()
    await indexed(console)
    assert (await user.get("/v1/notes/a.md"))["text"] == PASSAGE

    async with page.expect_response("**/v1/index/rebuild") as rebuild:
        await console.button("Rebuild the index").click()
    assert (await rebuild.value).ok
    await indexed(console)


async def test_a_refused_file_is_named(console):
    await console.open("Notes")
    await console.drop("photo.png", "No text.")
    await expect(console.page.get_by_role("alert")).to_contain_text("photo.png: ")


async def test_usage_adds_up_by_model(console, user):
    turns = [await user.ask("Hello", model=name) for name in ("scripted", "second")]
    await console.open("Usage")
    tokens = sum(turn.result["usage"]["total_tokens"] for turn in turns)
    await expect(console.page.locator(".figures dd").first).to_have_text(f"{tokens:,}")
    for chart, marks in {"Tokens": 2, "Cost": 1, "Time to first token": 2}.items():
        await expect(
            console.page.get_by_role("figure", name=chart, exact=True).locator(".day > i")
        ).to_have_count(marks)
