"""`look_at` checks a screen: axe finds nothing serious in either theme, nothing spills over at 375 px,
and the keyboard reaches every control and shows where it is.

With `CONSOLE_PICTURES=FOLDER` it looks at both themes at both widths, and saves a picture of each.
"""

import os
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.browser.keyboard import keyboard_faults
from tests.browser.tasks import TASKS, web_task

# Colours depend on the theme and layout on the width, so two of the four combinations cover both.
LOOKS = [("dark", 375), ("light", 1280)]
ALL_LOOKS = [("light", 375), ("dark", 1280), *LOOKS]
PICTURES = os.environ.get("CONSOLE_PICTURES")
SERIOUS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`))"""
SPILLS = """() => [...document.querySelectorAll("html, .page, .transcript, .composer, .dialog-body")]
    .filter((box) => box.scrollWidth > box.clientWidth).map((box) => `${box.className} scrolls sideways`)"""


@pytest.fixture(scope="module")
async def axe():
    await web_task("npm", "--version")  # Installs the test tools, axe among them.
    return (TASKS.parent / "node_modules" / "axe-core" / "axe.min.js").read_text()


@pytest.fixture
def look_at(axe):
    findings = []

    async def look_at(screen, shown):
        page = shown.page
        await expect(shown).to_be_visible()
        if not await page.evaluate("'axe' in window"):
            await page.evaluate(axe)
        for theme, width in ALL_LOOKS if PICTURES else LOOKS:
            await page.emulate_media(color_scheme=theme)
            await page.set_viewport_size({"width": width, "height": 800})
            found = await page.evaluate(SERIOUS) + await page.evaluate(SPILLS)
            if PICTURES:
                await page.screenshot(path=Path(PICTURES) / f"{screen}-{theme}-{width}.png")
            found += await keyboard_faults(page)
            findings.extend(f"{screen}, {theme}, {width}: {finding}" for finding in found)

    yield look_at
    assert not findings, "\n".join(findings)
