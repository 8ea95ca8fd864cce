"""The console as its user sees it."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import expect

# Long enough for a busy CI machine. A passing check does not wait.
PATIENCE_MS = 20_000
expect.set_options(timeout=PATIENCE_MS)

UNREACHABLE = "The server cannot be reached."
# A page must show this as it is written.
MARKUP = "<img src=/bait onerror=alert(1)>"

_TRANSFER = """(files) => {
    const transfer = new DataTransfer();
    for (const [name, text] of Object.entries(files)) transfer.items.add(new File([text], name));
    return transfer;
}"""


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


class Console:
    def __init__(self, page):
        self.page = page
        self.input = page.get_by_role("textbox", name="Message", exact=True)
        self.questions = page.locator(".question > p")
        self.question = page.get_by_role("article", name="Question").last
        self.answer = page.get_by_role("article", name="Answer").last
        self.answers = page.locator(".answer .markdown")
        self.chats = page.locator(".chat-list li")
        self.dialog = page.get_by_role("dialog")
        self.toast = page.locator(".toast")

    @property
    def chat_id(self):
        return self.page.url.rpartition("/")[2]

    async def another_tab(self):
        page = await self.page.context.new_page()
        await page.goto(self.page.url)
        return Console(page)

    async def show_chat(self, chat_id):
        await self.page.evaluate("id => { location.hash = `#/chats/${id}` }", chat_id)
        await self.ended()

    async def come_back(self):
        """As when the user returns from another window. A headless page never loses the focus."""
        await self.page.evaluate("dispatchEvent(new Event('focus'))")

    async def double_click(self, button, between):
        """Two clicks at one spot, the second once `between` has seen the first take effect."""
        await button.hover()
        for count in (1, 2):
            await self.page.mouse.down(click_count=count)
            await self.page.mouse.up(click_count=count)
            if count == 1:
                await between()

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    async def open(self, name):
        await self.page.locator(".sidebar").get_by_role("link", name=name, exact=True).click()

    async def open_admin(self, tab):
        await self.open("Admin")
        link = self.page.get_by_role("navigation", name="Admin pages").get_by_role("link", name=tab)
        await link.click()
        await expect(link).to_have_attribute("aria-current", "page")

    async def send(self, text):
        await self.input.fill(text)
        await expect(self.button("Send")).to_be_enabled()
        await self.input.press("Enter")
        await expect(self.questions.last).to_have_text(text)

    async def ask(self, text):
        await self.send(text)
        await self.ended()

    async def ended(self):
        """Wait until the last answer has ended and been read back from the server."""
        await expect(self.button("Regenerate", self.answer)).to_be_enabled()

    async def drop(self, files, onto=".upload"):
        """Drop files, given as texts by their paths."""
        await self.page.locator(onto).dispatch_event(
            "drop", {"dataTransfer": await self.page.evaluate_handle(_TRANSFER, files)}
        )

    async def paste(self, files):
        await self.input.evaluate(
            """(input, clipboardData) => input.dispatchEvent(
                new ClipboardEvent("paste", { clipboardData, bubbles: true, cancelable: true }))""",
            await self.page.evaluate_handle(_TRANSFER, files),
        )

    async def pick(self, button, files):
        """Choose files, given as bytes by their names, in the dialog that a button opens."""
        async with self.page.expect_file_chooser() as chooser:
            await self.button(button).click()
        await (await chooser.value).set_files(
            [{"name": name, "mimeType": "", "buffer": content} for name, content in files.items()]
        )

    async def saved(self, button):
        """The name and the bytes of the file that a button saves."""
        async with self.page.expect_download() as started:
            await button.click()
        download = await started.value
        return download.suggested_filename, (await download.path()).read_bytes()

    def failing(self, method, pattern):
        """Meanwhile these requests do not reach the gateway."""
        return self._intercepting(method, pattern, lambda route: route.abort())

    def refusing(self, method, pattern):
        error = {"code": "refused", "message": "Refused for the test."}
        return self._intercepting(
            method, pattern, lambda route: route.fulfill(status=403, json={"error": error})
        )

    @asynccontextmanager
    async def _intercepting(self, method, pattern, answer):
        async def handle(route):
            await (answer(route) if route.request.method == method else route.fallback())

        await self.page.route(pattern, handle)
        yield
        await self.page.unroute_all(behavior="wait")
