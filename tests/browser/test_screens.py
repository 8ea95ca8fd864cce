"""The screens, empty and full, each checked by `look_at`, and the size of the first load."""

import json

from playwright.async_api import expect

from anabranch.testing.steps import Call, Refuse, Think
from tests.support.attachments import image

# The page, script, styles, icon and font of release 0.1.0, and a quarter more.
FIRST_LOAD_BYTES = 621_259 * 1.25
NOTE = "---\ntags: [go, work]\n---\n# Channels\n\nOnly the sender closes a channel."
ANSWER = r"""Only the **sender** closes it [source: go.md]. A buffer of $n$ places fills in

$$t = \frac{n}{\lambda - \mu}, \quad A = \begin{pmatrix} 1 & 0 \\ 0 & \sqrt{2} \end{pmatrix}$$

```go
close(jobs) // by the sender
```

| Side | May close |
|---|---|
| sender | yes |

- [x] checked

```mermaid
graph LR
  Sender -->|jobs| Receiver
```"""


async def test_the_first_load_stays_within_its_budget(console):
    await expect(console.input).to_be_visible()
    sizes = await console.page.evaluate(
        """document.fonts.ready.then(() => performance.getEntries()
            .filter((entry) => entry.decodedBodySize && entry.initiatorType !== "fetch")
            .map((entry) => entry.decodedBodySize))"""
    )
    assert 300_000 < sum(sizes) <= FIRST_LOAD_BYTES


async def test_the_screens_of_chats_and_notes(console, look_at, model, user, indexer):
    page = console.page
    await look_at("chat-empty", console.input)
    for name, text in {
        "Notes": "No notes yet.",
        "Usage": "No model was used",
        "Shared links": "You share no chat.",
        "Export and import": "will be listed here.",
        "Bin": "The bin is empty.",
    }.items():
        await console.open(name)
        await look_at(f"{name.lower().split()[0]}-empty", page.locator("main").get_by_text(text))

    await user.call("PUT", "/v1/notes/go.md", content="A first draft.")
    await console.open("Notes")
    await console.drop({"go.md": NOTE, "scan.pdf": "%PDF-1.4 cut", "run.exe": "MZ"})
    await look_at("prompt", console.dialog)
    await console.button("Replace").click()
    await look_at("notes", page.get_by_text("1 note ready to search · 1 unreadable"))
    await console.button("go.md").click()
    await look_at("note", console.dialog.locator(".verbatim"))
    await console.button("Revisions").click()
    await console.button("Preview").last.click()
    await look_at("revisions", page.get_by_text("A first draft."))
    await console.button("Close").click()
    await page.get_by_label("Search inside notes").fill("channel")
    await look_at("search", page.get_by_role("list", name="Search results"))

    model.script(Refuse(400, "No."), [Think("A note may say."), Call("read_note", {"path": "go.md"})], ANSWER)
    await console.open("New chat")
    await console.ask("Hello")
    await look_at("chat-failed", console.button("Try again"))
    await console.ask("Who closes a channel?")
    await look_at("chat", page.get_by_role("img", name="Diagram"))
    await console.answer.locator("summary").click()
    await console.answer.locator(".citation").click()
    await look_at("passage", console.dialog)
    await console.button("Close").click()
    await console.button("Edit").last.click()
    await console.button("Rename this chat").click()
    await look_at("editing", page.get_by_label("Title"))
    await page.keyboard.press("Escape")

    await console.button("Delete the answer").last.click()
    await console.button("Deleted messages").click()
    await look_at("deleted-messages", console.button("Restore"))
    await console.button("Close").click()

    await console.open("Usage")
    await look_at("usage", page.locator(".figures"))
    await console.button("Delete Hello").click()
    await console.open("Bin")
    await look_at("bin", console.button("Restore Hello"))
    await page.evaluate("location.hash = '#/chats/00000000-0000-4000-8000-000000000000'")
    await look_at("chat-gone", page.get_by_text("This chat is not here"))
    await console.button("Sign out").click()
    await look_at("sign-in", page.get_by_label("API key"))


async def test_the_screens_of_agents_shares_and_admins(visit, cluster, look_at, model):
    boss = cluster.user("grace", admin=True, org="acme")
    console = await visit(f"{boss.url}/#key={boss.token}")
    page = console.page
    await console.open_admin("Usage")
    await page.get_by_label("Period").select_option("Last month")
    await look_at("admin-usage-empty", page.get_by_text("No model was used"))
    for tab, unmatched in {
        "Feedback": ("Model", "offline"),
        "Audit log": ("Action", "Erased a user"),
    }.items():
        await console.open_admin(tab)
        await page.get_by_label(unmatched[0]).select_option(unmatched[1])
        await look_at(f"{tab.lower().split()[0]}-empty", page.locator(".nothing", has_text="matches"))
    await console.open_admin("Limits")
    await look_at("limits-empty", page.get_by_role("list", name="What is left"))

    refund = {"path": "refunds/A-17.md", "content": "Refund 40.00 for order A-17, which came broken."}
    model.script(["I will note the refund.", Call("write_note", refund)], Call("transfer_to_billing"), ANSWER)
    await console.open("New chat")
    await page.get_by_label("Agent").select_option("support")
    await console.pick(
        "Attach files", {"parcel.png": image(colour="tan"), "order.txt": b"A-17", "run.exe": b"MZ"}
    )
    await look_at("attaching", page.get_by_role("alert"))
    await console.button("Dismiss run.exe").click()
    await console.send("My order came broken.")
    await expect(console.button("Allow")).to_be_visible()
    await console.input.fill("When will the money arrive?")
    await console.input.press("Enter")
    await console.input.fill("And one more thing")
    await look_at("approval", console.button("Take back"))
    await console.button("Take back").click()
    await console.button("Allow").click()
    await console.ended()
    await console.button("Bad answer").click()
    await look_at("handoff", console.button("Add a comment"))
    await console.button("Add a comment").click()
    await page.get_by_label("Comment", exact=True).fill("It did not say when the money arrives.")
    await look_at("comment", console.dialog)
    await console.button("Save").click()

    await console.button("Share this chat").click()
    await look_at("share-empty", page.get_by_text("This chat is not shared."))
    await console.button("Make a link").click()
    await look_at("share", console.button("Revoke"))
    link = await page.get_by_label("Link", exact=True).input_value()
    await console.button("Close").click()

    await boss.post("/v1/exports")
    await boss.call("POST", "/v1/imports", content=json.dumps([{"mapping": {}, "title": "Empty"}, {}]))
    await boss.call("POST", "/v1/imports", content=b"PK\x03\x04 cut")
    await console.open("Shared links")
    await look_at("shared-links", console.button("Revoke"))
    for tab, shown in {"Usage": "table", "Feedback": ".page .rows", "Audit log": "table"}.items():
        await console.open_admin(tab)
        await look_at(f"admin-{tab.lower().split()[0]}", page.locator(shown))
    await console.open_admin("Limits")
    await page.get_by_label("User").select_option("grace")
    await page.get_by_label("Only some models", exact=True).check()
    await look_at("limits", console.button("Save"))
    await console.open("Export and import")
    await page.locator(".skipped summary").click()
    await look_at("export", page.get_by_role("alert"))

    await page.goto(link)
    await look_at("shared-chat", page.get_by_role("img", name="Diagram"))
    await page.goto(f"{link}x")
    await look_at("shared-chat-gone", page.get_by_text("This chat is not here"))
