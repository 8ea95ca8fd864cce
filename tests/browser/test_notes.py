import pytest
from playwright.async_api import expect

from anabranch.testing.steps import Call

PASSAGE = "Only the sender closes a channel."

pytestmark = pytest.mark.usefixtures("indexer")


async def indexed(console):
    await expect(console.page.get_by_role("region", name="Index")).to_contain_text("1 note ready to search")


async def test_a_dropped_note_is_found_and_cited(console, model):
    page = console.page
    await console.open("Notes")
    await page.get_by_label("Tags for the upload").fill("go, work")
    await console.drop({"go 提示.md": PASSAGE})
    await indexed(console)
    await expect(page.get_by_role("list", name="Notes").locator(".tag")).to_have_text(["go", "work"])
    await page.get_by_label("Search inside notes").fill("channel")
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
    revisions = page.get_by_role("list", name="Revisions").get_by_role("listitem")
    await console.button("Preview").last.click()
    await expect(revisions.last).to_contain_text(PASSAGE)
    await console.button("Preview").last.click()
    await console.double_click(console.button("Restore"), lambda: expect(revisions).to_have_count(3))
    await console.button("Text").click()
    await expect(console.dialog).to_contain_text(PASSAGE)
    await console.button("Close").click()
    await expect(console.button("a.md")).to_be_focused()
    assert (await user.get("/v1/notes/a.md"))["revision"] == 3

    await console.button("Delete a.md").click()
    await expect(page.get_by_text("No notes yet.")).to_be_visible()
    await console.button("Deleted").click()
    await console.button("Restore a.md").click()
    await indexed(console)
    assert (await user.get("/v1/notes/a.md"))["text"] == PASSAGE

    async with page.expect_response("**/v1/index/rebuild") as rebuild:
        await console.button("Read all again").click()
    assert (await rebuild.value).ok
    await indexed(console)


async def test_citations_work_in_any_form_and_from_an_earlier_turn(console, model, user):
    for name in "abc":
        await user.call("PUT", f"/v1/notes/{name}.md", content=f"The text of {name}.")
    reads = [Call("read_note", {"path": f"{name}.md"}) for name in "abc"]
    model.script(reads, "So [Source: a.md].", "- Also [sources: b.md, a.md]\n- Not [source: made-up.md]")
    chips = console.answer.get_by_role("list", name="Sources").get_by_role("button")
    await console.ask("First")
    await expect(chips).to_have_text(["a.md"])
    await console.ask("Second")
    await expect(console.answer.locator(".citation")).to_have_text(["b.md", "a.md"])
    await expect(chips).to_have_text(["b.md", "a.md"])
    await chips.first.click()
    await expect(console.dialog).to_contain_text("The text of b.")
    await console.page.keyboard.press("Escape")
    await expect(chips.first).to_be_focused()


async def test_uploads_tell_what_became_of_each_file(console, user):
    page = console.page
    results = page.get_by_role("region", name="Upload results")
    names = page.get_by_role("list", name="Notes").locator(".note-name > button")
    await user.call("PUT", "/v1/notes/old.md?tag=work", content="Before.")
    await console.open("Notes")
    exact = "---\nowner: me\n---\n\n[a]: b\n\n2*3*4 &amp; \\_ [see](other.md)"
    await console.drop({"new.md": exact, "old.md": "After.", "scan.pdf": "%PDF-1.4 cut", "run.exe": "MZ"})
    await expect(console.dialog).to_contain_text("You already have old.md")
    assert (await user.get("/v1/notes/old.md"))["text"] == "Before."
    await console.button("Replace").click()
    summary = "1 not uploaded · 1 unreadable · 1 replaced · 1 added"
    await expect(results.get_by_role("status")).to_have_text(summary)
    await console.open("Usage")
    await page.reload()
    await console.open("Notes")
    await expect(results.get_by_role("status")).to_have_text(summary)
    await expect(results.get_by_role("listitem")).to_contain_text(["run.exe", "scan.pdf", "old.md", "new.md"])
    await expect(results).to_contain_text("Files of this type cannot be read. Save it as PDF, Word or text.")

    await console.button("Unreadable").click()
    await expect(names).to_have_text(["scan.pdf"])
    await console.button("All").click()
    for expected in (["old.md"], ["new.md", "old.md", "scan.pdf"]):
        await console.button("work 1").click()
        await expect(names).to_have_text(expected)
    await page.get_by_label("Filter by name").fill("ew")
    await expect(names).to_have_text(["new.md"])
    await names.click()
    assert await console.dialog.locator(".verbatim").text_content() == exact
    await page.keyboard.press("Escape")

    await page.get_by_label("Filter by name").clear()
    await expect(names).to_have_count(3)
    await console.double_click(console.button("Delete new.md"), lambda: expect(names).to_have_count(2))
    await expect(console.button("old.md")).to_be_focused()
    await console.button("Undo").click()
    await expect(names).to_have_count(3)


async def test_a_folder_named_common_is_shared_only_when_asked(console, operator, user, tmp_path):
    page, admin = console.page, operator
    (tmp_path / "common").mkdir()
    (tmp_path / "common" / "pay.md").write_text("Salaries.")
    await expect(console.input).to_be_visible()
    await page.goto(f"{user.url}/#key={admin.token}")
    await console.button("Replace").click()
    await expect(page.locator(".sidebar footer")).to_contain_text(admin.id)
    await console.open("Notes")
    for choice, path, others_see in [
        ("Keep private", "my-common/pay.md", []),
        ("Share with everyone", "common/pay.md", ["common/pay.md"]),
    ]:
        await page.locator("input[webkitdirectory]").set_input_files(tmp_path / "common")
        await console.button(choice).click()
        await expect(console.button(path)).to_be_visible()
        assert [note["path"] for note in (await user.get("/v1/notes"))["items"]] == others_see
    await admin.delete("/v1/notes/common/pay.md", purge=True)


async def test_usage_adds_up_by_model(console, user):
    turns = [await user.ask("Hello", model=name) for name in ("scripted", "second")]
    await console.open("Usage")
    tokens = sum(turn.result["usage"]["total_tokens"] for turn in turns)
    await expect(console.page.locator(".figures dd").first).to_have_text(f"{tokens:,}")
    for chart, marks in {"Tokens": 2, "Cost": 1, "Wait for a reply": 2}.items():
        await expect(
            console.page.get_by_role("figure", name=chart, exact=True).locator(".day > i")
        ).to_have_count(marks)
