"""The console as its user sees it."""

import shutil

from playwright.async_api import expect

# Long enough for a busy CI machine. A passing check does not wait.
PATIENCE_MS = 20_000
expect.set_options(timeout=PATIENCE_MS)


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

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    async def open(self, name):
        await self.page.get_by_role("link", name=name, exact=True).click()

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

    async def drop(self, name, text):
        files = await self.page.evaluate_handle(
            """([name, text]) => {
                const transfer = new DataTransfer();
                transfer.items.add(new File([text], name));
                return transfer;
            }""",
            [name, text],
        )
        await self.page.get_by_role("region", name="Upload").dispatch_event("drop", {"dataTransfer": files})
