"""Every screen, empty and full: axe finds nothing serious in either theme, and nothing spills over at 375 px.

With `CONSOLE_PICTURES=FOLDER` it also saves a picture of each.
"""

import os
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.browser.tasks import TASKS, web_task
from tests.support.scripted_model import Call, Refuse, Think

# Colours depend on the theme and layout on the width, so two of the four combinations cover both.
LOOKS = {"light": {"width": 1280, "height": 800}, "dark": {"width": 375, "height": 720}}
SERIOUS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`))"""
SPILLS = """() => [...document.querySelectorAll("html, .page, .transcript, .dialog-body")]
    .filter((box) => box.scrollWidth > box.clientWidth).map((box) => `${box.className} scrolls sideways`)"""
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


@pytest.fixture(scope="module")
def services():
    return "gateway", "worker", "indexer"


@pytest.fixture
async def look_at(console):
    await web_task("npm", "--version")  # Installs the test tools, axe among them.
    axe = (TASKS.parent / "node_modules" / "axe-core" / "axe.min.js").read_text()
    page, findings = console.page, []

    async def look_at(screen, shown):
        await expect(shown).to_be_visible()
        if not await page.evaluate("'axe' in window"):
            await page.evaluate(axe)
        for theme, size in reversed(LOOKS.items()):
            await page.emulate_media(color_scheme=theme)
            await page.set_viewport_size(size)
            found = await page.evaluate(SERIOUS) + await page.evaluate(SPILLS)
            findings.extend(f"{screen}, {theme}: {finding}" for finding in found)
            if folder := os.environ.get("CONSOLE_PICTURES"):
                await page.screenshot(path=Path(folder) / f"{screen}-{theme}.png")

    yield look_at
    assert findings == []


async def test_the_first_load_stays_within_its_budget(console):
    await expect(console.input).to_be_visible()
    sizes = await console.page.evaluate(
        """document.fonts.ready.then(() => performance.getEntries()
            .filter((entry) => entry.decodedBodySize && entry.initiatorType !== "fetch")
            .map((entry) => entry.decodedBodySize))"""
    )
    assert 300_000 < sum(sizes) <= FIRST_LOAD_BYTES


async def test_every_screen(console, look_at, model, user):
    page = console.page
    await look_at("chat-empty", console.input)
    for name, text in {
        "Notes": "No notes yet.",
        "Usage": "No model was used",
        "Bin": "The bin is empty.",
    }.items():
        await console.open(name)
        await look_at(f"{name.lower()}-empty", page.get_by_text(text))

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
