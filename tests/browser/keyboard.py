"""Walks through a screen by keyboard, and reports each control that it misses or that hides the focus."""

from pathlib import Path

_WALK = Path(__file__).with_suffix(".js").read_text()


async def keyboard_faults(page):
    """Leaves the focus where it was."""
    # A control that shows only under the pointer must not pass for that reason.
    await page.mouse.move(0, 0)
    walk = await page.evaluate_handle(_WALK)
    while key := await walk.evaluate("walk => walk.nextKey()"):
        await page.keyboard.press(key)
    return await walk.evaluate("walk => walk.finish()")
