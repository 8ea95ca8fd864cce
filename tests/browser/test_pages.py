"""The pages beside the chat: schedules, memories, approvals, a note's details, the bin, and on a phone."""

import asyncio
import json
from signal import SIGCONT, SIGSTOP

import pytest
from playwright.async_api import expect

from anabranch.testing.steps import Call
from tests.support.waiting import eventually

PHONE = {"width": 390, "height": 800}
LONG = "quarterly_report_" * 9


@pytest.fixture
def user(cluster, model):
    return cluster.user(org="acme", admin=True)


async def paths(user):
    return [note["path"] for note in (await user.get("/v1/notes"))["items"] if "/" not in note["path"]]


async def test_nothing_of_a_user_outlives_a_change_of_key_during_an_upload(console, cluster, user):
    page, successor, held, questions = console.page, cluster.user(), asyncio.Queue(), []
    page.on("dialog", lambda dialog: questions.append(dialog.type) or dialog.dismiss())
    await page.get_by_label("Agent").select_option("support")
    await console.input.fill("A secret draft")
    await console.open("Notes")
    await page.route("**/v1/notes/secret-1.md*", held.put)
    await console.drop({f"secret-{number}.md": "Mine." for number in range(3)})
    await asyncio.wait_for(held.get(), 20)
    await page.evaluate("key => { location.hash = `#key=${key}` }", successor.token)
    await console.button("Replace").click()

    await expect(page.locator(".sidebar footer")).to_contain_text(successor.id)
    await expect(console.input).to_have_value("")
    stored = await page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    assert "secret" not in stored and "support" not in stored
    assert (questions, await paths(user), await paths(successor)) == ([], ["secret-0.md"], [])


async def test_erasing_spares_what_came_back_meanwhile(console, user):
    gone, back = [(await user.ask(text)).chat_id for text in ("Gone", "Back")]
    await user.call("PUT", "/v1/notes/a.md", content="Old.")
    for path in (f"chats/{gone}", f"chats/{back}", "notes/a.md"):
        await user.delete(f"/v1/{path}")
    await console.open("Bin")
    await console.button("Empty the bin").click()
    await expect(console.dialog).to_contain_text("Erase 2 chats?")
    await user.post(f"/v1/chats/{back}/restore")
    await console.button("Erase for good").click()
    await expect(console.toast).to_contain_text("1 chat had been restored meanwhile")
    await expect(console.chats).to_have_text(["Back"])
    assert (await user.get("/v1/chats", deleted=True))["items"] == []

    await console.open("Notes")
    await console.button("Deleted").click()
    await console.button("Erase a.md").click()
    await user.call("PUT", "/v1/notes/a.md", content="New.")
    await console.button("Erase for good").click()
    await expect(console.toast).to_contain_text("so it stays")
    assert await paths(user) == ["a.md"]


async def test_a_failed_upload_is_tried_again_and_keeps_the_notes_tags(console, user, indexer, look_at):
    page, text = console.page, "Only the sender closes a channel, and never the one who receives."
    await user.call("PUT", "/v1/notes/a.md?tag=work", content=b"First.\r\n")
    await console.open("Notes")
    await page.get_by_label("Tags for the upload").fill("go")
    async with console.failing("PUT", "**/v1/notes/*"):
        await console.drop({"a.md": text, f"{LONG}.md": text})
        await look_at("upload-failed", page.get_by_text("2 not uploaded"))
    await console.button("Try again").click()
    await console.button("Replace").click()
    await expect(page.get_by_text("1 replaced · 1 added")).to_be_visible()
    assert sorted((await user.get("/v1/notes/a.md"))["tags"]) == ["go", "work"]

    await console.button("a.md").click()
    await console.button("Revisions").click()
    assert await console.saved(console.button("Download revision 1")) == ("a.md", b"First.\r\n")
    await console.button("Close").click()
    await page.get_by_label("Search inside notes").fill("channel")
    await look_at("also-in", page.get_by_text("Also in"))


async def test_a_notes_tags_url_and_readers_are_edited(console, user, look_at):
    page, path = console.page, "/v1/notes/@org/pay.md"
    await user.call("PUT", f"{path}?tag=old", content="Salaries.")
    await console.open("Notes")
    await console.button("@org/pay.md").click()
    await console.button("Details").click()
    await console.dialog.get_by_label("Tags").clear()
    await page.get_by_label("URL").fill("https://wiki.example/pay")
    await page.get_by_label("Another group").fill("hr")
    await console.button("Save").click()
    await look_at("note-details", console.toast.get_by_text("Saved."))
    note = await user.get(path)
    await user.delete(path, purge=True)
    assert [note[field] for field in ("text", "tags", "url", "readers")] == [
        "Salaries.",
        [],
        "https://wiki.example/pay",
        ["hr"],
    ]


async def test_a_schedule_is_made_paused_changed_run_and_deleted(console, user, look_at):
    page = console.page
    row = page.get_by_role("list", name="Schedules").get_by_role("listitem")
    await console.open("Schedules")
    await look_at("schedules-empty", page.get_by_text("You have no schedule."))
    await console.button("New schedule").click()
    await page.get_by_label("Message to send").fill(f"Read {LONG}")
    await page.get_by_label("Repeat").select_option("cron")
    await page.get_by_label("Cron expression").fill("never")
    await console.button("Save").click()
    await look_at("schedule-form", console.dialog.get_by_role("alert"))
    await page.get_by_label("Repeat").select_option("weekly")
    await console.button("Save").click()
    await console.button("Pause").click()
    await look_at("schedules", console.button("Resume"))
    await console.button("Edit the schedule").click()
    await page.get_by_label("Day", exact=True).select_option("Friday")
    await console.button("Save").click()
    await expect(row).to_contain_text("Every Friday at 09:00 (Pacific/Auckland)")
    (stored,) = (await user.get("/v1/schedules"))["items"]
    assert (stored["cron"], stored["paused"]) == ("0 9 * * 5", True)

    await console.button("Runs").click()
    now = await page.evaluate("new Date().toISOString()")
    await user.call("PATCH", f"/v1/schedules/{stored['id']}", json={"at": now, "paused": False})
    await look_at("runs", console.dialog.get_by_text("done"))
    await console.button("Close").click()
    await console.button("Delete the schedule").click()
    await console.button("Delete").click()
    await expect(row).to_have_count(0)


async def test_memories_are_added_here_or_elsewhere_and_forgotten(console, user, look_at):
    page = console.page
    await console.open("Memories")
    await look_at("memories-empty", page.get_by_text("Nothing is remembered"))
    await user.post("/v1/memories", text=LONG)
    await expect(page.get_by_text(LONG)).to_be_visible()
    await console.button("New memory").click()
    await page.get_by_label("What to remember").fill("x" * 1025)
    await console.button("Save").click()
    await look_at("memory-form", console.dialog.get_by_text("at most 1 KiB"))
    await page.get_by_label("What to remember").fill("Rows.")
    await console.button("Save").click()
    await look_at("memories", console.button("Forget Rows."))
    await console.button(f"Forget {LONG}").click()
    await console.button("Forget for good").click()
    await expect(page.get_by_text(LONG)).to_have_count(0)
    assert [memory["text"] for memory in (await user.get("/v1/memories"))["items"]] == ["Rows."]


async def test_approvals_that_wait_are_counted_and_lead_to_their_chat(console, user, model, look_at):
    page = console.page
    await expect(console.input).to_be_visible()
    model.script(Call("write_note", {"path": "a.md", "content": "A."}), "Done.")
    await user.post("/v1/turns", message="Note it", agent="support", stream=False)
    await console.open("Approvals 1")
    await look_at("approvals", page.locator("main").get_by_text("Note it"))
    await page.get_by_role("link", name="Review").click()
    await console.button("Allow").click()
    await expect(page.get_by_role("link", name="Approvals")).to_have_count(0)


async def test_stopping_an_import_says_what_stays(console, cluster, user):
    (worker,) = cluster.of("worker")
    await console.open("Export and import")
    worker.signal(SIGSTOP)
    try:
        await console.pick("Choose a file", {"chats.json": json.dumps([{"mapping": {}}]).encode()})
        await expect(console.page.get_by_text("waiting", exact=True)).to_be_visible()
        await console.button("Stop").click()
        await expect(console.toast).to_contain_text(
            "The import is stopped. Anything that it had stored stays."
        )
    finally:
        worker.signal(SIGCONT)


async def test_a_phone_keeps_undo_the_notes_and_the_focus_in_reach(console, user, look_at):
    page, name = console.page, f"{LONG}.md"
    tags = [f"subject-number-{number:02}" for number in range(31)]
    await user.call("PUT", f"/v1/notes/{name}", params={"tag": tags}, content="Text.")
    await user.call("PUT", "/v1/notes/b.md", content="Text.")
    await page.set_viewport_size(PHONE)
    await console.button("Open the menu").click()
    for _ in range(20):
        await page.keyboard.press("Tab")
        assert not await page.evaluate("!!document.activeElement.closest('main')")
    await console.open("Notes")
    await expect(console.button("b.md")).to_be_in_viewport()
    await console.button("Show more").press("Enter")
    await expect(console.button(f"{tags[-1]} 1")).to_be_focused()

    await console.button(f"Delete {name}").click()
    await console.button("b.md").click()
    await expect(console.button("Undo")).to_be_in_viewport(ratio=1)
    await console.button("Undo").click()

    async def is_back():
        return name in await paths(user)

    await eventually(is_back)
    await console.button("Close").click()
    await look_at("many-tags", console.button(name))
