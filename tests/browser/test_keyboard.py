"""The keyboard check of `look_at` finds each kind of fault that it is there for."""

import pytest

from tests.browser.keyboard import keyboard_faults

UNREACHED = "is not reached by keyboard"
UNMARKED = "does not show its focus"
UNSEEN = "is out of sight when it has the focus"


@pytest.mark.parametrize(
    ("markup", "fault"),
    [
        ('<button tabindex="-1">Skipped</button>', UNREACHED),
        ('<div style="cursor: pointer">For the mouse alone</div>', UNREACHED),
        ('<input onkeydown="event.preventDefault()"><button>Behind a trap</button>', UNREACHED),
        ('<button style="outline: 0">Plain</button>', UNMARKED),
        ('<button style="opacity: 0">Clear</button>', UNSEEN),
        ('<button style="position: fixed; top: -5rem">Off the screen</button>', UNSEEN),
        ('<button>Covered</button><p style="position: fixed; inset: 2rem 0 0; margin: 0"></p>', UNSEEN),
    ],
)
async def test_the_check_reports_a_faulty_control_and_not_the_sound_one_before_it(browser, markup, fault):
    async with await browser.new_page() as page:
        await page.set_content(
            f'<!doctype html><p style="margin: 0 0 3rem"><a href="#">Sound</a></p>{markup}'
        )
        (found,) = await keyboard_faults(page)
    assert found.endswith(fault)
    assert "Sound" not in found
